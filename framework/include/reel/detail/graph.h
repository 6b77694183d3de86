// The one form in which a computation is written down. compile, vmap and the gradient of a compiled
// call all start from it.
#pragma once

#include <reel/detail/apply.h>

#include <functional>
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

/// Calls of primitives in the order in which they ran. Each value is an input, a constant or the
/// output of one op, and goes by its position.
///
/// The ops fall into segments, numbered from 0. A program runs one segment at a time, and may run a
/// later one more than once: a backward pass is the second segment of its forward pass.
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
  };
  struct Result {
    std::optional<Use> use;  // none for an undefined tensor
    size_t segment = 0;
    std::optional<size_t> replaces = {};  // the input that the caller will drop for it
  };

  std::vector<Value> values;
  std::vector<std::optional<size_t>> inputs;  // none for an undefined tensor
  std::vector<Op> ops;
  std::vector<Result> results;
  Tensors entries;  // with no elements: tape entries from outside, such as those of Variables
};

/// Computes an op from its operands, which it may use up.
using OpRule = std::function<Outputs(const Graph::Op& op, Tensors& operands)>;
/// The rule that changes nothing.
Outputs apply_op(const Graph::Op& op, Tensors& operands);

/// Runs the ops that `results` need, and those that check values. They are taped as they were
/// traced, as far as a taped result needs that. Values are let go after their last use.
Tensors interpret(const Graph& graph, std::span<const Tensor> inputs,
                  std::span<const Graph::Result> results, const OpRule& rule = apply_op);

/// A line for each input, constant, op and result. A `'` marks a taped use, and `'2` one that
/// leads to entry 2.
std::string to_text(const Graph& graph);

/// The first invariant of the graph that does not hold, if any.
std::optional<std::string> flaw_of(const Graph& graph);

/// The elements of x under a header of their own, so that a tracer can tell them from x.
Tensor alias_of(const Tensor& x);

}  // namespace reel::detail
