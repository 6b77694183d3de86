// The one form in which a computation is written down. compile, vmap and the gradient of a compiled
// call all start from it.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

class Callee;
struct Scan;
namespace compiler {
struct Program;
}

/// Calls of primitives in the order in which they ran. Each value is an input, a constant or the
/// output of one op, and goes by its position.
///
/// The ops fall into segments, numbered from 0, which form a tree. A guard picks the segment that
/// follows its own. A segment that no guard leads to follows the one before it, whenever and as
/// often as it is asked for: a backward pass is such a second segment of its forward pass.
struct Graph {
  struct Value {
    std::shared_ptr<const Layout> layout;  // as it was traced; its address means nothing
    Tensor constant;                       // off the tape; undefined for other values
  };
  /// A value as an operand or a result.
  struct Use {
    size_t value;
    bool is_taped;                     // gradients flow back through it, and out of the graph
    std::optional<size_t> entry = {};  // they go to that of `entries`, and not to the value's op
    bool operator==(const Use&) const = default;
  };
  struct Op {
    Prim prim;
    StoredAttributes attributes;
    std::vector<Use> inputs;
    std::vector<size_t> outputs;
    size_t segment;
    std::shared_ptr<const Callee> callee = {};  // of `Prim::nested`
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
  /// Its program may round the operands of large products: `Precision::bf16`.
  bool rounds_to_bf16 = false;
};

size_t segment_count(const Graph& graph);

/// What an op runs if it is no primitive: a loop, a custom op or a solver. It has any number of
/// operands, and at least one output. All outputs are row-major.
class Callee {
 public:
  virtual ~Callee() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  /// Runs it as an op that tapes and observers see, on operands of any layout.
  [[nodiscard]] virtual Tensors apply(Tensors operands) const = 0;
  /// The outputs alone, from operands that are off the tape and have the traced layouts. The caller
  /// has paused the tape and the observers.
  [[nodiscard]] virtual Tensors evaluate(const Tensors& operands) const = 0;
  /// Whether both compute the same, and have the same derivatives.
  [[nodiscard]] virtual bool is_same(const Callee& other) const = 0;
  /// A program runs a loop's body itself, and calls `evaluate` for any other callee.
  [[nodiscard]] virtual const Scan* as_scan() const { return nullptr; }
  /// Whether its one output is its first operand, so that only its derivatives count.
  [[nodiscard]] virtual bool is_identity() const { return false; }
  /// Whether it may throw for some values, and so must run though nobody uses its outputs.
  [[nodiscard]] virtual bool checks_values() const = 0;
};

struct ScanShape {
  enum class End : uint8_t {
    length,     // after all rows
    count,      // after as many of the first rows as its last operand says, an i64 on the CPU
    condition,  // as soon as its first carry, a bool, is false; it has no rows
  };

  size_t carry_count, row_count;
  int64_t length;  // at least 1
  bool reverse;
  End end = End::length;
  bool operator==(const ScanShape&) const = default;
};

/// A graph that runs once for each row of some tensors, or while a condition holds, and carries
/// values from iteration to iteration.
///
/// The body's inputs are the carries, one row of each of those tensors, and what all iterations
/// share. Its results are the next carries, and one row of each further output. All are defined,
/// and it has no guards and no entries. The operands have the layouts of its inputs; carries, rows
/// and all outputs are row-major.
struct Scan {
  Graph body;
  ScanShape shape{};

  // `evaluate_scan` makes a program once it has interpreted enough iterations.
  mutable std::atomic<int64_t> interpreted_iterations = 0;
  mutable std::mutex mutex;
  mutable std::shared_ptr<const compiler::Program> program;
};

inline const Scan* scan_of(const Graph::Op& op) {
  return op.callee ? op.callee->as_scan() : nullptr;
}

/// `evaluate` for a callee that is a loop.
Tensors evaluate_scan(const Callee& loop, const Tensors& operands);
/// The outputs of any callee, which no tape or observer sees.
Tensors evaluate_unobserved(const Callee& callee, Tensors operands);

/// Computes an op from its operands, which it may use up.
using OpRule = std::function<Outputs(const Graph::Op& op, Tensors& operands)>;
/// The rule that changes nothing.
Outputs apply_op(const Graph::Op& op, Tensors& operands);
/// The same two for an op with a callee, which has any number of outputs.
using CalleeRule = std::function<Tensors(const Graph::Op& op, Tensors& operands)>;
Tensors apply_callee(const Graph::Op& op, Tensors& operands);

/// The tensors that a graph is run on.
struct Arguments {
  Arguments(std::span<const Tensor> tensors) : inputs(tensors) {}
  Arguments(const Tensors& tensors) : inputs(tensors) {}
  /// With tape entries in place of those in `Graph::entries`.
  Arguments(const Tensors& tensors, const Tensors& outer_entries)
      : inputs(tensors), entries(&outer_entries) {}

  std::span<const Tensor> inputs;
  const Tensors* entries = nullptr;
};

/// For a graph of one path, whose guards it ignores. Runs the ops that `results` need, and those
/// that check values. They are taped as they were traced, as far as a taped result needs that.
/// Values are let go after their last use.
Tensors interpret(const Graph& graph, Arguments arguments, std::span<const Graph::Result> results,
                  const OpRule& rule = apply_op, const CalleeRule& callee_rule = apply_callee);

/// Whether two graphs with no guards compute the same, and send their gradients the same ways.
bool are_same(const Graph& a, const Graph& b);
bool are_same(const Scan& a, const Scan& b);
/// Whether one of its kernels may refuse its values.
bool checks_values(const Graph& graph);
bool checks_values(Prim prim, const Callee* callee);
inline bool checks_values(const Graph::Op& op) { return checks_values(op.prim, op.callee.get()); }
/// Whether two constants have the same layout and the same bits.
bool are_same_constants(const Tensor& a, const Tensor& b);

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

REEL_INTERNAL_END
