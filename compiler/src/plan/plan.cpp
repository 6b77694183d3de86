#include "plan/plan.h"

#include <reel/detail/fail.h>
#include <reel/internal/building_blocks.h>

#include <algorithm>
#include <cassert>

#include "core/array.h"
#include "kernels/reducers.h"

namespace reel::detail::compiler {

std::pair<int64_t, int64_t> extent_of(const Layout& layout) {
  const auto size = static_cast<int64_t>(size_of(layout.dtype));
  int64_t first = 0, last = size - 1;
  for (int axis = 0; axis < layout.rank; ++axis)
    (layout.strides[axis] < 0 ? first : last) +=
        (layout.sizes[axis] - 1) * layout.strides[axis] * size;
  return {first, last};
}

Plan after_passes(Plan plan, std::initializer_list<void (*)(Plan&)> passes) {
  assert(!flaw_of(plan));
  for (const auto pass : passes) {
    pass(plan);
    assert(!flaw_of(plan));
  }
  return plan;
}

Plan simplified(Graph graph) {
  precompute_constants(graph);
  return after_passes(lower(std::move(graph)),
                      {simplify_products, merge_common_steps, contract_outer_products,
                       drop_dead_steps, absorb_addends, split_off_biases, merge_thin_products,
                       choose_packed_weights, choose_rounded_products});
}

Plan body_of(const Plan& plan, const PlanStep& scan) {
  Graph body = scan.scan().body;
  body.results = scan.body_results;
  body.rounds_to_bf16 = plan.rounds_to_bf16;
  return after_passes(simplified(std::move(body)), {settle_rows});
}

BufferView Plan::add(Buffer::Kind kind, const Layout& layout, Tensor constant) {
  buffers.push_back({kind, layout, std::move(constant)});
  buffers.back().layout.data = nullptr;
  return whole(static_cast<int>(buffers.size()) - 1);
}

BufferView Plan::outermost(BufferView view) const {
  for (; buffers[view.buffer].kind == Buffer::Kind::part; view.buffer = *buffers[view.buffer].host)
    view.offset += buffers[view.buffer].offset;
  return view;
}

bool Plan::covers(const BufferView& view) const {
  const Layout& all = buffers[view.buffer].layout;
  return view.dense && all.dense && view.offset == 0 && view.numel == all.numel;
}

bool Plan::reads_in_order(const PlanStep& member, const BufferView& input) const {
  const Loops<1> access = access_of(member, input);
  return covers(input) &&
         (member.count() == 1 || (access.depth == 1 && access.inner_stride(0) == 1));
}

BufferView dense_like(Plan& plan, const Layout& model, const Shape& shape) {
  Layout layout = model;
  layout.contiguous = true;
  reshaped_layout(Layout(layout), shape, layout);
  classify(layout);
  return plan.add(Buffer::Kind::temporary, layout);
}

BufferView with_last_axes_swapped(BufferView x) {
  std::swap(x.sizes[x.rank - 2], x.sizes[x.rank - 1]);
  std::swap(x.strides[x.rank - 2], x.strides[x.rank - 1]);
  classify(x);
  return x;
}

bool same_view(const BufferView& a, const BufferView& b) {
  return a.buffer == b.buffer && a.offset == b.offset && same_sizes(a, b) && has_same_strides(a, b);
}

std::vector<std::pair<BufferView, BufferView>> copies_of(const PlanStep& step) {
  const BufferView& whole = step.outputs[0];
  const auto part = [&](const ViewAttrs& map) {
    BufferView view = whole;
    view.offset += view_strides(whole, map, view);
    return view;
  };
  if (step.prim == Prim::overwrite)
    return {{whole, step.inputs[0]}, {part(step.attributes.as<ViewAttrs>()), step.inputs[1]}};
  std::vector<std::pair<BufferView, BufferView>> copies;
  copies.reserve(step.inputs.size());
  const std::vector<int64_t>& words = step.attributes.words();
  const auto axis = static_cast<int>(words[0]);
  for (size_t k = 0; const BufferView& piece : step.inputs)
    copies.emplace_back(part(range_view(shape_of(whole), axis, words[++k], piece.sizes[axis])),
                        piece);
  return copies;
}

std::vector<int> use_counts(const Plan& plan) {
  std::vector<int> uses(plan.buffers.size());
  each_outward_view(plan, [&](const BufferView& view) { ++uses[view.buffer]; });
  for (const PlanStep& step : plan.steps) {
    each_input(step, [&](const BufferView& input) { ++uses[input.buffer]; });
  }
  return uses;
}

std::vector<int> writers_of(const Plan& plan) {
  std::vector<int> writers(plan.buffers.size(), -1);
  for (int at = 0; at < std::ssize(plan.steps); ++at) {
    each_output(plan.steps[at], [&](const BufferView& output) { writers[output.buffer] = at; });
  }
  return writers;
}

PlanStep copy_step(const BufferView& to, const BufferView& from, size_t segment) {
  return {.kind = PlanStep::Kind::copy,
          .prim = Prim::convert,
          .inputs = {from},
          .outputs = {to},
          .segment = segment};
}

Launch launch_of(const PlanStep& step) {
  Launch launch{step.prim, static_cast<int>(step.inputs.size()), step.attributes.words().data()};
  std::ranges::transform(step.inputs, launch.inputs,
                         [](const BufferView& input) { return &input; });
  launch.outputs[0] = step.outputs.data();
  launch.rounds_to_bf16 = step.rounds_to_bf16;
  return launch;
}

std::string name_of(const PlanStep& step) {
  constexpr size_t most_named = 8;
  std::string name;
  if (step.kind == PlanStep::Kind::bands) return "bands";
  if (step.callee) return step.callee->name();
  if (step.prim == Prim::reduce) {
    name = facts_of(step.attributes.as<ReduceAttrs>().reducer).name;
    if (step.joins_pieces) name += " of pieces";
  } else if (!step.is_fused()) {
    const bool copies =
        step.kind == PlanStep::Kind::copy && step.inputs[0].dtype == step.outputs[0].dtype;
    name = copies ? "copy" : about(step.prim).name;
  }
  for (size_t k = 0; k < step.chain.size() && k < most_named; ++k) {
    name += join(name.empty() ? "" : "+", name_of(step.chain[k]));
  }
  return step.chain.size() > most_named ? join(name, "+", step.chain.size() - most_named, " more")
                                        : name;
}

}  // namespace reel::detail::compiler
