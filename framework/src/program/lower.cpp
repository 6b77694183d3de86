// From a graph to steps that a device's kernels can run.
#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/detail/from_ranges.h>

#include <algorithm>
#include <map>

#include "core/array.h"
#include "program/plan.h"

namespace reel::detail {
namespace {

using Kind = Buffer::Kind;

int64_t bytes_between(const Layout& from, const Layout& to) {
  if (to.numel == 0) return 0;
  return reinterpret_cast<intptr_t>(to.data) - reinterpret_cast<intptr_t>(from.data);
}

PlanStep copy_step(const Place& to, const Place& from, size_t segment) {
  return {.inputs = {from}, .outputs = {to}, .segment = segment};
}

/// The part of `whole` that a map names.
Place part_of(const Place& whole, const ViewAttrs& map) {
  Place part = whole;
  part.offset += view_strides(whole, map, part);
  return part;
}

class Lowering {
 public:
  explicit Lowering(const Graph& graph) : graph_(graph), places_(graph.values.size()) {
    for (int k = 0; k < std::ssize(graph.inputs); ++k) {
      const std::optional<size_t> value = graph.inputs[k];
      if (!value) continue;
      places_[*value] = plan.add(Kind::input, graph.values[*value].layout);
      plan.buffers.back().input = k;
    }
    for (const Graph::Op& op : graph.ops) lower(op);
    for (const auto& [use, segment, replaces] : graph.results) {
      plan.results.push_back({use ? place_of(use->value) : Place(), segment, replaces});
      plan.segment_count = std::max(plan.segment_count, segment + 1);
    }
    if (!graph.ops.empty())
      plan.segment_count = std::max(plan.segment_count, graph.ops.back().segment + 1);
  }

  Plan plan;

 private:
  /// Equal numbers share one buffer, which lets steps on them be merged.
  Place constant(const Tensor& x) {
    const Layout& layout = layout_of(x);
    if (layout.rank != 0 || layout.device >= 0) return plan.add(Kind::constant, layout, x);
    int64_t bits = 0;
    std::memcpy(&bits, layout.data, size_of(layout.dtype));
    const auto [found, is_new] = numbers_.try_emplace({layout.dtype, bits});
    if (is_new) found->second = plan.add(Kind::constant, layout, x);
    return found->second;
  }

  const Place& place_of(size_t value) {
    if (places_[value].buffer < 0) places_[value] = constant(graph_.values[value].constant);
    return places_[value];
  }

  void lower(const Graph::Op& op) {
    PlanStep step{.prim = op.prim, .attributes = op.attributes, .segment = op.segment};
    for (const Graph::Use& input : op.inputs) step.inputs.push_back(place_of(input.value));
    const Layout& made = graph_.values[op.outputs[0]].layout;
    Layout unused;
    if (op.prim == Prim::view ||
        (op.prim == Prim::reshape &&
         reshaped_layout(step.inputs[0], op.attributes.as<ReshapeAttrs>().to, unused))) {
      const int64_t offset = bytes_between(graph_.values[op.inputs[0].value].layout, made);
      places_[op.outputs[0]] = {made, step.inputs[0].buffer, step.inputs[0].offset + offset};
      return;
    }
    for (const size_t value : op.outputs) {
      step.outputs.push_back(places_[value] =
                                 plan.add(Kind::temporary, graph_.values[value].layout));
    }
    if (op.prim == Prim::reshape) {
      step.prim = Prim::convert;
      reshaped_layout(made, op.attributes.as<ReshapeAttrs>().from, step.outputs[0]);
    } else if (op.prim == Prim::fill) {
      step.prim = Prim::convert;
      step.inputs = {constant(scalar_tensor(op.attributes.as<FillAttrs>().value, made.dtype))};
    } else if (op.prim == Prim::transfer) {
      lower_upload(step);
    }
    if (step.prim == Prim::convert) step.attributes = {};
    if (made.numel > 0) plan.steps.push_back(std::move(step));
  }

  void lower_upload(PlanStep& step) {
    if (step.inputs[0].rank == 0) step.prim = Prim::convert;
    if (step.inputs[0].dense) return;
    Layout packed = step.outputs[0];
    packed.device = cpu.index;
    plan.steps.push_back(
        copy_step(plan.add(Kind::temporary, packed), step.inputs[0], step.segment));
    step.inputs[0] = plan.steps.back().outputs[0];
  }

  const Graph& graph_;
  std::vector<Place> places_;
  std::map<std::pair<DType, int64_t>, Place> numbers_;
};

Layout bytes_on(int device, int64_t count) {
  Layout layout{.dtype = u8, .device = static_cast<int8_t>(device), .rank = 1};
  layout.sizes[0] = count;
  layout.strides[0] = 1;
  classify(layout);
  return layout;
}

/// Rewrites the GPU steps of one segment, and adds the steps that feed them to `host`.
void stage_segment(Plan& plan, std::vector<PlanStep>& host, std::vector<PlanStep>& device) {
  constexpr int64_t slot_bytes = 16;  // a number, or the generator's state
  std::vector<Place> sent;
  const int packed = plan.add(Kind::temporary, bytes_on(cpu.index, 0)).buffer;
  const int received = plan.add(Kind::temporary, bytes_on(plan.gpu, 0)).buffer;
  for (PlanStep& step : device) {
    each_input(step, [&](Place& input) {
      const bool is_fixed = plan.buffers[input.buffer].kind == Kind::constant;
      if (input.device >= 0 || (is_fixed && step.prim != Prim::update)) return;
      const auto same = [&](const Place& other) { return same_place(other, input); };
      const int64_t at = std::ranges::find_if(sent, same) - sent.begin();
      Place slot{input, packed, at * slot_bytes};
      slot.strides[0] = 1;
      classify(slot);
      if (at == std::ssize(sent))
        host.push_back(copy_step(slot, sent.emplace_back(input), step.segment));
      input = slot;
      input.buffer = received;
      input.device = static_cast<int8_t>(plan.gpu);
    });
  }
  if (sent.empty()) return;
  for (const int buffer : {packed, received}) {
    Layout& layout = plan.buffers[buffer].layout;
    layout = bytes_on(layout.device, std::ssize(sent) * slot_bytes);
  }
  host.push_back(copy_step(plan.whole(received), plan.whole(packed), device[0].segment));
  host.back().prim = Prim::transfer;
}

}  // namespace

Plan lower(const Graph& graph) {
  Plan plan = std::move(Lowering(graph).plan);
  for (const PlanStep& step : plan.steps) plan.gpu = std::max(plan.gpu, step.device());
  return plan;
}

void settle_results(Plan& plan) {
  std::vector<size_t> segment_of(plan.buffers.size());
  for (const PlanStep& step : plan.steps) {
    each_output(step, [&](const Place& output) { segment_of[output.buffer] = step.segment; });
  }
  for (Plan::Result& result : plan.results) {
    int& buffer = result.place.buffer;
    if (buffer < 0) continue;
    const Kind kind = plan.buffers[buffer].kind;
    if (kind == Kind::input || kind == Kind::constant) continue;
    if (segment_of[buffer] != result.segment) {
      const Place from = plan.whole(buffer), to = plan.add(Kind::temporary, from);
      const auto end = std::ranges::upper_bound(plan.steps, result.segment, {}, &PlanStep::segment);
      if (to.numel > 0) plan.steps.insert(end, copy_step(to, from, result.segment));
      segment_of.push_back(result.segment);
      buffer = to.buffer;
    }
    plan.buffers[buffer].kind = Kind::result;
  }
}

// A graph freezes the arguments of its kernels, so numbers that change must lie in device memory.
void stage_host_values(Plan& plan) {
  if (plan.gpu < 0) return;
  std::vector<PlanStep> all = std::exchange(plan.steps, {});
  for (size_t segment = 0; segment < plan.segment_count; ++segment) {
    std::vector<PlanStep> device;
    for (PlanStep& step : all) {
      if (step.segment != segment) continue;
      const bool is_host = step.device() < 0 || step.prim == Prim::transfer;
      (is_host ? plan.steps : device).push_back(std::move(step));
    }
    stage_segment(plan, plan.steps, device);
    std::ranges::move(device, std::back_inserter(plan.steps));
  }
}

void expand_copies(Plan& plan) {
  for (PlanStep& step : std::exchange(plan.steps, {})) {
    const auto copy = [&](const Place& to, const Place& from) {
      const Buffer &target = plan.buffers[to.buffer], &source = plan.buffers[from.buffer];
      const bool is_there = target.kind == Kind::temporary && source.kind == Kind::temporary &&
                            target.offset == source.offset && to.device == from.device;
      if (to.numel > 0 && !is_there) plan.steps.push_back(copy_step(to, from, step.segment));
    };
    if (step.prim == Prim::overwrite || step.prim == Prim::scatter_add) {
      copy(step.outputs[0], step.inputs[0]);
    }
    if (step.prim == Prim::overwrite) {
      copy(part_of(step.outputs[0], step.attributes.as<ViewAttrs>()), step.inputs[1]);
    } else if (step.prim == Prim::cat) {
      const Place& joined = step.outputs[0];
      const Shape shape = shape_of(joined);
      const std::vector<int64_t>& words = step.attributes.words();
      const auto axis = static_cast<int>(words[0]);
      for (size_t k = 0; const Place& piece : step.inputs) {
        copy(part_of(joined, range_view(shape, axis, words[++k], piece.sizes[axis])), piece);
      }
    } else {
      plan.steps.push_back(std::move(step));
    }
  }
}

}  // namespace reel::detail
