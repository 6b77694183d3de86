// Sequences: lists of tensors that exist only inside a graph.
#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

/// Input k as a position among `count` tensors, or at their end if that is allowed.
ptrdiff_t position_of(const Invocation& node, size_t k, int64_t count, bool allows_end) {
  const int64_t given = node.has(k) ? node.whole_number(k) : allows_end ? count : -1;
  if (given < -count || given > count || (given == count && !allows_end))
    refuse("position ", given, " is out of range for a sequence of ", count, " tensors");
  return static_cast<ptrdiff_t>(given < 0 ? given + count : given);
}

Results element(const Invocation& node) {
  const Tensors& all = node.sequence(0);
  return all.begin()[position_of(node, 1, std::ssize(all), false)];
}

Results inserted(const Invocation& node) {
  Tensors all = node.sequence(0);
  all.insert(all.begin() + position_of(node, 2, std::ssize(all), true), node[1]);
  return Results::of_sequence(std::move(all));
}

Results erased(const Invocation& node) {
  Tensors all = node.sequence(0);
  all.erase(all.begin() + position_of(node, 1, std::ssize(all), false));
  return Results::of_sequence(std::move(all));
}

Results split_up(const Invocation& node) {
  const Tensor x = node[0];
  const int axis = node.axis(x.ndim(), 0);
  if (node.has(1) && !node[1].is_scalar())
    return Results::of_sequence(split(x, node.integers(1), axis));
  if (x.size(axis) == 0) return Results::of_sequence({});
  Tensors pieces = split(x, node.has(1) ? node.whole_number(1) : 1, axis);
  if (!node.has(1) && !node.flag("keepdims", true)) {
    for (Tensor& piece : pieces) piece = squeeze(piece, axis);
  }
  return Results::of_sequence(std::move(pieces));
}

Results concatenated(const Invocation& node) {
  Tensors all = node.sequence(0);
  if (all.empty()) refuse("its sequence is empty");
  for (Tensor& each : all) each = each.to(node.device);
  const bool stacks = node.flag("new_axis");
  const int axis = node.axis(all[0].ndim() + (stacks ? 1 : 0), 0);
  return stacks ? stack(all, axis) : cat(all, axis);
}

constexpr Operator sequence_rows[] = {
    {"SequenceEmpty dtype", [](const Invocation&) { return Results::of_sequence({}); }},
    {"SequenceConstruct", REEL_OF_NODE(Results::of_sequence(node.all()))},
    {"SequenceLength", REEL_OF_NODE(scalar(std::ssize(node.sequence(0)), i64)), all_inputs,
     Operator::Kind::of_shape},
    {"SequenceAt", element, after_first},
    {"SequenceInsert", inserted, 0b100},
    {"SequenceErase", erased, after_first},
    {"SplitToSequence axis keepdims", split_up, after_first},
    {"ConcatFromSequence axis new_axis", concatenated},
};

}  // namespace

Operators sequence_operators() { return sequence_rows; }

}  // namespace reel::detail::onnx
