// The one form in which a computation is written down. compile, vmap and the gradient of a compiled
// call all start from it.
#pragma once

#include <reel/detail/apply.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace reel::detail {

/// An owned copy of a call's attributes.
class StoredAttributes {
 public:
  StoredAttributes(Attributes attributes = {});
  operator Attributes() const { return {words_.data(), size_}; }
  template <class A>
  [[nodiscard]] const A& as() const {
    return *reinterpret_cast<const A*>(words_.data());
  }
  [[nodiscard]] const std::vector<int64_t>& words() const { return words_; }

 private:
  std::vector<int64_t> words_;
  size_t size_;
};

class Scan;

/// Calls of primitives in the order in which they ran. Each value is an input, a constant or the
/// output of one op, and goes by its position.
///
/// The ops fall into segments, numbered from 0, which form a tree. A guard picks the segment that
/// follows its own. A segment that no guard leads to follows the one before it, whenever and as
/// often as it is asked for: a backward pass is such a second segment of its forward pass.
struct Graph {
  struct Value {
    Layout layout;    // as it was traced; its address serves to place views
    Tensor constant;  // off the tape; undefined for other values
  };
  /// A value as an operand or a result.
  struct Use {
    size_t value;
    bool is_taped;                     // gradients flow back through it, and out of the graph
    std::optional<size_t> entry = {};  // they go to that of `entries`, and not to the value's op
  };
  struct Op {
    Prim prim;
    StoredAttributes attributes;
    std::vector<Use> inputs;
    std::vector<size_t> outputs;
    size_t segment;
    std::shared_ptr<const Scan> scan = {};  // of `Prim::scan`
  };
  struct Guard {
    size_t segment;
    size_t condition;                           // a value of one element
    std::array<std::optional<size_t>, 2> next;  // if that is 0, and if not; none if never seen
  };
  struct Result {
    std::optional<Use> use;  // none for an undefined tensor
    size_t segment = 0;
    std::optional<size_t> replaces = {};  // the input that the caller will drop for it
  };

  std::vector<Value> values;
  std::vector<std::optional<size_t>> inputs;  // none for an undefined tensor
  std::vector<Op> ops;
  std::vector<Guard> guards;
  std::vector<Result> results;  // of segments with no guard
  Tensors entries;  // with no elements: tape entries from outside, such as those of Variables
  /// The inputs from this one on tend to stay the same from call to call, as weights do.
  size_t first_lasting_input = SIZE_MAX;
};

size_t segment_count(const Graph& graph);

/// A graph that runs once for each row of some tensors, and carries values from round to round.
///
/// The body's inputs are the carries, one row of each of those tensors, and what all rounds share.
/// Its results are the next carries, and one row of each further output. All are defined, and it
/// has no guards and no entries. The operands have the layouts of its inputs; carries, rows and all
/// outputs are row-major.
class Scan {
 public:
  struct Course {
    size_t carry_count, row_count;
    int64_t length;  // at least 1
    bool reverse;
    bool operator==(const Course&) const = default;
  };

  virtual ~Scan() = default;
  /// Runs it as an op that tapes and observers see, on operands of any layout.
  [[nodiscard]] virtual Tensors apply(Tensors operands) const = 0;

  Graph body;
  Course course{};
};

/// The outputs alone, which no tape or observer sees.
Tensors evaluate_scan(const std::shared_ptr<const Scan>& scan, Tensors operands);

/// Computes an op from its operands, which it may use up.
using OpRule = std::function<Outputs(const Graph::Op& op, Tensors& operands)>;
/// The rule that changes nothing.
Outputs apply_op(const Graph::Op& op, Tensors& operands);
/// The same two for a scan, which has any number of outputs.
using ScanRule = std::function<Tensors(const Graph::Op& op, Tensors& operands)>;
Tensors apply_scan(const Graph::Op& op, Tensors& operands);

/// For a graph with no guards. Runs the ops that `results` need, and those that check values. They
/// are taped as they were traced, as far as a taped result needs that. Values are let go after
/// their last use.
Tensors interpret(const Graph& graph, std::span<const Tensor> inputs,
                  std::span<const Graph::Result> results, const OpRule& rule = apply_op,
                  const ScanRule& scan_rule = apply_scan);

enum class Graft : uint8_t {
  grown,    // the tree's last segment is the path's last
  known,    // the tree has the path already
  differs,  // they do not begin alike
};
/// Adds what a path does from the first outcome on that the tree has not seen. Each of the path's
/// guards leads to the next segment, and its inputs start with those of the tree. What is added is
/// off the tape.
Graft graft(Graph& tree, const Graph& path);

/// A line for each input, constant, op, guard and result. A `'` marks a taped use, and `'2` one
/// that leads to entry 2.
std::string to_text(const Graph& graph);

/// The first invariant of the graph that does not hold, if any.
std::optional<std::string> flaw_of(const Graph& graph);

/// The elements of x under a header of their own, so that a tracer can tell them from x.
Tensor alias_of(const Tensor& x);

}  // namespace reel::detail
