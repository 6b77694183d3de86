// One recording of a function that is compiled with `{.fixed = true}`.
//
// Such a function does not run again, so the recording must name all that a call depends on. For
// `[&](const Tensor& x) { return net(x); }`, its key has the layout of x, the cells of the weights
// and the module's mode. A call that suits the key goes straight to the program.
#pragma once

#include <reel/detail/flag.h>
#include <reel/internal/cell.h>

#include "compile/budgets.h"
#include "compile/path.h"

namespace reel::detail::replay {

/// All of a tensor that host code can see without reading its elements.
class TensorSpec {
 public:
  explicit TensorSpec(const Tensor& x);
  [[nodiscard]] bool fits(const Tensor& x) const {
    return fits(Access::array(x), x.requires_grad());
  }
  bool operator==(const TensorSpec& other) const {
    return fits(other.is_defined_ ? &other.layout_ : nullptr, other.is_taped_);
  }

 private:
  [[nodiscard]] bool fits(const Layout* other, bool is_taped) const {
    if (!other || !is_defined_) return !other && !is_defined_;
    return is_taped == is_taped_ && same_layout(*other, layout_);
  }

  Layout layout_{};
  bool is_defined_, is_taped_;
};

/// A cell, where the generator stands for that of whichever thread calls.
class CellName {
 public:
  explicit CellName(const Cell& cell) {
    if (cell.role() != Cell::Role::generator) cell_ = cell;
  }
  const Cell* operator->() const { return cell_ ? &*cell_ : &generator(); }
  const Cell& operator*() const { return *operator->(); }
  bool operator==(const CellName& other) const { return (*this)->id() == other->id(); }

 private:
  std::optional<Cell> cell_;
};

/// Keeps the values of a call's cells alive, though other threads may assign to them.
struct CellReads {
  void end() {
    section.reset();
    copies.clear();
  }

  /// It is set if this thread owns all the cells, and so may write them in place.
  std::optional<CellSection> section;
  PooledList<Tensor> copies;  // of the values, where it does not
};

/// What a call must have in common with the recorded one.
struct CacheKey {
  struct UsedFlag {
    std::shared_ptr<Flag::State> state;
    uint32_t version;
    std::optional<bool> value;  // none if the function set it before any read
    bool operator==(const UsedFlag&) const = default;
  };
  /// A cell that the function reads, or a tensor that it has captured.
  struct OuterInput {
    std::optional<CellName> cell;
    TensorSpec spec;
    Tensor capture = {};
  };

  explicit CacheKey(const FlatCall& call);
  /// Whether it holds for the call's arguments and for the modes and flags of the moment.
  [[nodiscard]] bool suits(const FlatCall& call) const;
  /// Whether the owner of a flag has changed or ended, so that the key never holds again.
  [[nodiscard]] bool is_stale() const;
  /// Appends the outer inputs. Returns false if the value of a cell has another spec.
  bool read_outer_inputs(Inputs& inputs, CellReads& reads) const;

  const void* types;
  bool taping;
  PooledList<int64_t> words;
  std::vector<Variable> variables;  // held, so that the ids among the words stay theirs
  std::vector<TensorSpec> arguments;
  std::vector<UsedFlag> flags;
  std::vector<OuterInput> outer_inputs;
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
  /// The tensors whose tape entries are the sources in this call.
  [[nodiscard]] Inputs links(const Inputs& inputs) const;
  /// Whether a pass inside would run on into the tape behind a source, which no program does.
  [[nodiscard]] bool passes_beyond_sources(const Inputs& inputs) const;

  std::vector<Source> sources;
  Tensors entries;              // of the graph
  std::vector<size_t> targets;  // the sources that the function takes derivatives in
  bool accumulates = false;     // it takes derivatives in all Variables
  std::vector<size_t> taped_results;
  std::vector<size_t> released_results;  // those whose tape a pass inside has released
};

/// One way through the function, from its start to its end.
struct Path {
  Effects effects;
  Taping taping;
  std::shared_ptr<const TapedPath> taped;  // null unless some result is on the tape
  size_t op_count = 0;
  size_t result_count = 0;     // of the function
  PooledList<size_t> lengths;  // of the lists among those
};

/// It does not change once it is kept. A new path makes a new one, which shares the old paths.
struct Recording {
  explicit Recording(const FlatCall& call) : key(call), signature(signature_of(call)) {}

  [[nodiscard]] TreeSize size() const;
  [[nodiscard]] std::string text() const;

  CacheKey key;
  std::string signature;
  std::optional<Obstacle> obstacle;  // why calls with this key run eagerly, if they do
  std::vector<std::mutex*> mutexes;  // of the cells that it reads or writes, by address
  Graph tree;                        // empty unless it has guards
  std::shared_ptr<const Program> program;
  std::vector<std::shared_ptr<const Path>> paths;  // by the segment where they end
};

/// `alone` has the key of one path and nothing else. Returns the recording of that path and of
/// those of `base`, if there is one and they begin alike. `graph` is the path's, with its guards.
std::shared_ptr<const Recording> with_path(std::shared_ptr<const Recording> base, Recording alone,
                                           std::shared_ptr<Path> path, Graph graph);

inline constexpr const char* pass_beyond_sources =
    "a backward pass inside it runs on into the tape of an argument";

/// One run of a function under the recorder.
struct Attempt {
  std::shared_ptr<const Recording> recording;  // with no program, if the run itself has to serve
  std::optional<Obstacle> obstacle = {};
  size_t op_count = 0;
  bool has_branched = false;  // before any obstacle, so that other paths may do better
};

struct AttemptOptions {
  bool branches, rounds_to_bf16;
  std::shared_ptr<const Recording> base;  // which suits the call, and lacks its path
  std::function<bool(const Attempt&)> may_serve;
};

/// Runs the function. If that gives a program, the run has no results and no effects. Otherwise it
/// is the call, unless `may_serve` says no for the attempt: then it has no effects either.
Attempt attempt_recording(const FlatCall& call, const FlatBody& body, FlatResults& results,
                          const AttemptOptions& options);

}  // namespace reel::detail::replay
