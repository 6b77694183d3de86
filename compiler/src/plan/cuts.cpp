#include "plan/cuts.h"

#include <algorithm>
#include <bit>

namespace reel::detail::compiler {
namespace {

/// Along the same axis of all operands, but for the numbers among them and the `shared` inputs,
/// which have a bit each.
Cut along(const PlanStep& step, int axis, uint32_t shared = 0) {
  Cut cut{{}, std::vector(step.outputs.size(), axis)};
  for (size_t k = 0; k < step.inputs.size(); ++k)
    cut.inputs.push_back(step.inputs[k].rank == 0 || (k < 32 && shared >> k & 1) ? Cut::whole
                                                                                 : axis);
  return cut;
}

/// Along each axis of the first output but the last few.
std::vector<Cut> along_leading_axes(const PlanStep& step, int last_few, uint32_t shared = 0) {
  std::vector<Cut> cuts;
  cuts.reserve(step.outputs[0].rank);
  for (int axis = 0; axis < step.outputs[0].rank - last_few; ++axis)
    cuts.push_back(along(step, axis, shared));
  return cuts;
}

std::vector<Cut> of_product(const PlanStep& step) {
  const auto [transpose_a, transpose_b, row_addend] = step.attributes.as<MatmulAttrs>();
  const uint32_t shared = row_addend ? 0b100 : 0;
  if (step.outputs[0].rank > 2) return along_leading_axes(step, 2, shared);
  std::vector cuts{along(step, 0, shared | 0b10)};
  cuts[0].inputs[0] = transpose_a ? 1 : 0;
  if (!row_addend) cuts.push_back({{transpose_a ? 0 : 1, transpose_b ? 1 : 0}, {}});
  return cuts;
}

std::vector<Cut> of_reduction(const PlanStep& step) {
  const auto& attrs = step.attributes.as<ReduceAttrs>();
  std::vector<Cut> cuts;
  for (int axis = 0; axis < step.inputs[0].rank; ++axis) {
    if ((attrs.axes >> axis & 1) == 0) {
      const int dropped = attrs.keepdim ? 0 : std::popcount(attrs.axes & ((1U << axis) - 1));
      cuts.push_back(along(step, axis - dropped));
      cuts.back().inputs[0] = axis;
    } else if (attrs.reducer == Reducer::sum && is_floating(step.inputs[0].dtype)) {
      cuts.push_back({{axis}, {}});
    }
  }
  return cuts;
}

std::vector<Cut> of_overwrite(const PlanStep& step) {
  const auto& map = step.attributes.as<ViewAttrs>();
  std::vector<Cut> cuts;
  for (int axis = 0; axis < step.outputs[0].rank; ++axis) {
    const int8_t follower = map.follows[axis];
    if (follower < 0 || map.step[axis] != 1 || map.to[follower] != map.from[axis] ||
        std::count(map.follows, map.follows + step.outputs[0].rank, follower) > 1)
      continue;
    cuts.push_back({{axis, follower}, {axis}});
  }
  return cuts;
}

}  // namespace

std::vector<Cut> cuts_of(const PlanStep& step) {
  if (is_elementwise(step.prim)) return along_leading_axes(step, 0);
  switch (step.prim) {
    case Prim::convert:
      return along_leading_axes(step, 0);
    case Prim::matmul:
      return of_product(step);
    case Prim::reduce:
      return of_reduction(step);
    case Prim::overwrite:
      return step.inputs[1].rank == 0 ? std::vector<Cut>() : of_overwrite(step);
    case Prim::cat: {
      std::vector<Cut> cuts = along_leading_axes(step, 0);
      cuts.erase(cuts.begin() + step.attributes.as<CatAttrs>().axis);
      return cuts;
    }
    case Prim::conv:
    case Prim::conv_input_grad:
      return {along(step, 0, 0b110)};
    case Prim::conv_weight_grad:
      return {{{0, 0}, {}}};
    case Prim::max_pool:
    case Prim::max_pool_grad:
    case Prim::avg_pool:
    case Prim::avg_pool_grad:
    case Prim::cross_entropy:
    case Prim::cross_entropy_grad:
      return {along(step, 0)};
    case Prim::softmax:
    case Prim::softmax_grad:
      return along_leading_axes(step, step.attributes.as<SoftmaxAttrs>().causal ? 2 : 1);
    case Prim::layer_norm:
      return along_leading_axes(step, 1, 0b110);
    case Prim::layer_norm_grad:
      return along_leading_axes(step, 1, 0b100);
    case Prim::attention:
    case Prim::attention_grad:
      return along_leading_axes(step, 2);
    default:
      return {};
  }
}

void fit_attributes(PlanStep& part) {
  if (part.prim == Prim::reduce) {
    ReduceAttrs attrs = part.attributes.as<ReduceAttrs>();
    attrs.from = shape_of(part.inputs[0]);
    part.attributes = Attributes(attrs);
  } else if (part.prim == Prim::overwrite) {
    ViewAttrs map = part.attributes.as<ViewAttrs>();
    map.from = shape_of(part.inputs[0]);
    map.to = shape_of(part.inputs[1]);
    part.attributes = Attributes(map);
  }
}

}  // namespace reel::detail::compiler
