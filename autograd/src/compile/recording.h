// One recording of a function: a key for the calls that it holds for, a program, and the paths
// through that.
#pragma once

#include <reel/detail/cell.h>
#include <reel/detail/flag.h>
#include <reel/detail/flat_call.h>
#include <reel/detail/handle_watch.h>
#include <reel/detail/program.h>

#include <optional>

#include "whole_op.h"

namespace reel::detail {

/// All of a tensor that host code can see without reading its elements.
class Form {
 public:
  explicit Form(const Tensor& x);
  [[nodiscard]] bool fits(const Tensor& x) const {
    return fits(Access::array(x), x.requires_grad());
  }
  bool operator==(const Form& other) const {
    return fits(other.is_defined_ ? &other.layout_ : nullptr, other.is_taped_);
  }
  [[nodiscard]] std::string text() const;

 private:
  [[nodiscard]] bool fits(const Layout* other, bool is_taped) const {
    if (!other || !is_defined_) return !other && !is_defined_;
    if (other->dtype != layout_.dtype || other->device != layout_.device ||
        other->rank != layout_.rank || is_taped != is_taped_) {
      return false;
    }
    for (int axis = 0; axis < layout_.rank; ++axis) {
      if (other->sizes[axis] != layout_.sizes[axis]) return false;
      if (other->strides[axis] != layout_.strides[axis] && layout_.sizes[axis] != 1) return false;
    }
    return true;
  }

  Layout layout_{};
  bool is_defined_, is_taped_;
};

/// A cell, where the generator stands for that of whichever thread calls.
class CellName {
 public:
  explicit CellName(const Cell& cell);
  const Cell* operator->() const { return cell_ ? &*cell_ : &generator(); }
  bool operator==(const CellName& other) const { return (*this)->id() == other->id(); }

 private:
  std::optional<Cell> cell_;
};

/// The tensors of a call, and then those of the key's `outer_inputs`.
using Inputs = PooledList<const Tensor*>;

/// All that has steered the function's host code, as far as that can be seen.
struct Key {
  struct UsedFlag {
    std::shared_ptr<Flag::State> state;
    uint32_t version;
    std::optional<bool> value;  // none if the function set it before any read
    bool operator==(const UsedFlag&) const = default;
  };
  /// A cell that the function reads, or a tensor that it has captured.
  struct OuterInput {
    std::optional<CellName> cell;
    Form form;
    Tensor capture = {};
  };

  explicit Key(const FlatCall& call);
  /// Whether it holds for the call's arguments and for the modes and flags of the moment.
  [[nodiscard]] bool suits(const FlatCall& call) const;
  /// Whether something that the function used has been replaced, so that it never holds again.
  [[nodiscard]] bool is_stale() const;
  /// Adds the outer inputs, unless a cell holds another form.
  bool read_outer_inputs(Inputs& inputs) const;
  [[nodiscard]] std::string text() const;

  const void* types;
  bool taping;
  PooledList<int64_t> words;
  std::vector<Variable> variables;  // held, so that the ids among the words stay theirs
  std::vector<Form> arguments;
  std::vector<UsedFlag> flags;
  std::vector<OuterInput> outer_inputs;
  std::shared_ptr<HandleWatch> handles =
      std::make_shared<HandleWatch>();  // those that it has captured
};

/// What a replay changes.
struct Effects {
  struct WrittenCell {
    CellName cell;
    bool is_cleared;  // to an undefined tensor
  };

  std::vector<WrittenCell> cells;  // their values are the last results of the graph
  std::vector<std::pair<std::shared_ptr<Flag::State>, bool>> flags;
};

/// How a replay meets the tape outside.
struct Taping {
  /// A tape entry that gradients may go to.
  struct Source {
    bool is_input;  // that of an input on each call, or else one of the graph's entries
    size_t place;
    bool is_target = false;  // of a pass inside the function
  };

  std::vector<Source> sources;
  bool has_pass = false;     // the function takes derivatives in some source
  bool accumulates = false;  // or in all Variables
  std::vector<size_t> taped_results;
  std::vector<size_t> released_results;  // those whose tape a pass inside has released
};

/// A program whose second segment gives some gradients from some cotangents.
struct GradientProgram {
  std::vector<bool> pattern;  // the results that have a cotangent, then the sources that need one
  std::shared_ptr<const Program> program;
};

/// A program for products with the Jacobian of one result in one source.
struct ProductProgram {
  std::tuple<size_t, size_t, int64_t>
      wanted;  // the result, the source, and the seeds, or 0 for the identity
  std::shared_ptr<const Program> program;
};

/// One way through the function, from its start to its end.
struct Path {
  /// A tensor with the source's tape entry in this call.
  [[nodiscard]] const Tensor& tensor_of(const Taping::Source& source, const Inputs& inputs) const {
    return source.is_input ? *inputs[source.place] : graph.entries[source.place];
  }
  /// Whether a pass inside would run on into the tape behind a source, which no program does.
  [[nodiscard]] bool passes_beyond_sources(const Inputs& inputs) const;
  /// Puts those results on the tape, as the outputs of an op on the sources.
  void tape(SharedOp op, const Inputs& inputs, const std::vector<size_t>& chosen,
            Tensor* results) const;

  Effects effects;
  Taping taping;
  Graph graph;  // with no guards; only its entries, unless some result is taped
  size_t op_count = 0;
  size_t result_count = 0;     // of the function
  PooledList<size_t> lengths;  // of the lists among those

  mutable std::mutex mutex;                                                 // of what follows
  mutable std::vector<std::shared_ptr<const GradientProgram>> both_passes;  // the latest used first
  mutable std::vector<ProductProgram> products;
};

/// It does not change once it is kept. A new path makes a new one, which shares the old paths.
struct Recording {
  explicit Recording(const FlatCall& call) : key(call) {}

  [[nodiscard]] size_t path_count() const;
  [[nodiscard]] std::string text() const;

  Key key;
  std::string refusal;               // why calls with this key run eagerly, if they do
  std::vector<std::mutex*> mutexes;  // of the cells that it reads or writes, by address
  Graph tree;                        // empty unless it has guards
  std::shared_ptr<const Program> program;
  std::vector<std::shared_ptr<const Path>> paths;  // by the segment where they end
};

/// `alone` has the key of one path and nothing else. Gives the recording of that path and of those
/// of `base`, if there is one and they begin alike. `graph` is the path's, with its guards.
std::shared_ptr<const Recording> with_path(std::shared_ptr<const Recording> base, Recording alone,
                                           std::shared_ptr<Path> path, Graph graph);

inline constexpr const char* pass_beyond_sources =
    "a backward pass inside it runs on into the tape of an argument";

/// One run of a function under the recorder.
struct Attempt {
  std::shared_ptr<const Recording> recording;  // with no program, if the run itself has to serve
  /// Why the next call may go another way, as when the function makes something once and keeps it.
  const char* doubt = nullptr;
  size_t op_count = 0;
  bool has_branched = false;  // before any refusal, so that other paths may do better
};

struct AttemptOptions {
  bool branches;
  std::shared_ptr<const Recording> base;  // which suits the call, and lacks its path
  std::function<bool(const Attempt&)> may_serve;
};

/// Runs the function. If that gives a program, the run has no results and no effects. Otherwise it
/// is the call, unless `may_serve` says no for the attempt: then it has no effects either.
Attempt attempt_recording(const FlatCall& call, const FlatBody& body, FlatResults& results,
                          const AttemptOptions& options);

/// Computes the results of a path, which ends in that segment of the frame, and puts those on the
/// tape that belong there.
void run_taped(const std::shared_ptr<const Path>& path, Frame& frame, size_t segment,
               const Inputs& inputs, Tensor* results);

}  // namespace reel::detail
