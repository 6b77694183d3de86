#include "program/plan.h"

#include <reel/detail/building_blocks.h>
#include <reel/detail/fail.h>

#include <algorithm>

#include "core/array.h"

namespace reel::detail {

Place Plan::add(Buffer::Kind kind, const Layout& layout, Tensor constant) {
  buffers.push_back({kind, layout, std::move(constant)});
  buffers.back().layout.data = nullptr;
  return whole(static_cast<int>(buffers.size()) - 1);
}

Place Plan::outermost(Place place) const {
  for (; buffers[place.buffer].kind == Buffer::Kind::part;
       place.buffer = buffers[place.buffer].host)
    place.offset += buffers[place.buffer].offset;
  return place;
}

bool Plan::covers(const Place& place) const {
  const Layout& all = buffers[place.buffer].layout;
  return place.dense && all.dense && place.offset == 0 && place.numel == all.numel;
}

bool Plan::reads_in_order(const PlanStep& member, const Place& input) const {
  const Loops<1> access = access_of(member, input);
  return covers(input) &&
         (member.count() == 1 || (access.depth == 1 && access.inner_stride(0) == 1));
}

bool same_place(const Place& a, const Place& b) {
  if (a.buffer != b.buffer || a.offset != b.offset || !same_sizes(a, b)) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.sizes[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

std::vector<std::pair<Place, Place>> copies_of(const PlanStep& step) {
  const Place& whole = step.outputs[0];
  const auto part = [&](const ViewAttrs& map) {
    Place place = whole;
    place.offset += view_strides(whole, map, place);
    return place;
  };
  if (step.prim == Prim::overwrite)
    return {{whole, step.inputs[0]}, {part(step.attributes.as<ViewAttrs>()), step.inputs[1]}};
  std::vector<std::pair<Place, Place>> copies;
  copies.reserve(step.inputs.size());
  const std::vector<int64_t>& words = step.attributes.words();
  const auto axis = static_cast<int>(words[0]);
  for (size_t k = 0; const Place& piece : step.inputs)
    copies.emplace_back(part(range_view(shape_of(whole), axis, words[++k], piece.sizes[axis])),
                        piece);
  return copies;
}

std::vector<int> use_counts(const Plan& plan) {
  std::vector<int> uses(plan.buffers.size());
  each_outward_place(plan, [&](const Place& place) { ++uses[place.buffer]; });
  for (const PlanStep& step : plan.steps) {
    each_input(step, [&](const Place& input) { ++uses[input.buffer]; });
  }
  return uses;
}

Launch launch_of(const PlanStep& step) {
  Launch launch{step.prim, static_cast<int>(step.inputs.size()), step.attributes.words().data()};
  std::ranges::transform(step.inputs, launch.inputs, [](const Place& input) { return &input; });
  launch.outputs[0] = step.outputs.data();
  return launch;
}

std::string name_of(const PlanStep& step) {
  constexpr const char* reducers[] = {"sum", "prod", "max", "min", "norm"};
  constexpr size_t most_named = 8;
  std::string name;
  if (step.prim == Prim::reduce) {
    name = reducers[static_cast<size_t>(step.attributes.as<ReduceAttrs>().reducer)];
    if (step.joins_pieces) name += " of pieces";
  } else if (!step.is_chain()) {
    const bool copies = step.prim == Prim::convert && step.inputs[0].dtype == step.outputs[0].dtype;
    name = copies ? "copy" : about(step.prim).name;
  }
  for (size_t k = 0; k < step.chain.size() && k < most_named; ++k) {
    name += join(name.empty() ? "" : "+", name_of(step.chain[k]));
  }
  return step.chain.size() > most_named ? join(name, "+", step.chain.size() - most_named, " more")
                                        : name;
}

}  // namespace reel::detail
