// From a trace to steps that a device's kernels can run.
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

PlanStep copy_step(const Place& to, const Place& from, int phase) {
  return {.inputs = {from}, .outputs = {to}, .phase = phase};
}

/// The part of `whole` that a map names.
Place part_of(const Place& whole, const ViewAttrs& map) {
  Place part = whole;
  part.offset += view_strides(whole, map, part);
  return part;
}

class Lowering {
 public:
  explicit Lowering(const Trace& trace) : trace_(trace), places_(trace.values.size()) {
    for (int k = 0; k < std::ssize(trace.inputs); ++k) {
      const int value = trace.inputs[k];
      if (value < 0) continue;
      places_[value] = plan.add(Kind::input, trace.values[value].layout);
      plan.buffers.back().input = k;
    }
    for (const Trace::Op& op : trace.ops) lower(op);
    for (const auto& [value, phase, replaces] : trace.results) {
      plan.results.push_back({value < 0 ? Place() : place_of(value), phase, replaces});
    }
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

  const Place& place_of(int value) {
    if (places_[value].buffer < 0) places_[value] = constant(trace_.values[value].constant);
    return places_[value];
  }

  void lower(const Trace::Op& op) {
    PlanStep step{.prim = op.prim, .attributes = op.attributes, .phase = op.phase};
    for (const int value : op.inputs) step.inputs.push_back(place_of(value));
    const Layout& made = trace_.values[op.outputs[0]].layout;
    Layout unused;
    if (op.prim == Prim::view ||
        (op.prim == Prim::reshape &&
         reshaped_layout(step.inputs[0], op.attributes.as<ReshapeAttrs>().to, unused))) {
      const int64_t offset = bytes_between(trace_.values[op.inputs[0]].layout, made);
      places_[op.outputs[0]] = {made, step.inputs[0].buffer, step.inputs[0].offset + offset};
      return;
    }
    for (const int value : op.outputs) {
      step.outputs.push_back(places_[value] =
                                 plan.add(Kind::temporary, trace_.values[value].layout));
    }
    if (op.prim == Prim::reshape) {
      step.prim = Prim::convert;
      reshaped_layout(made, op.attributes.as<ReshapeAttrs>().from, step.outputs[0]);
    } else if (op.prim == Prim::fill) {
      step.prim = Prim::convert;
      step.inputs = {constant(scalar_tensor(op.attributes.as<FillAttrs>().value, made.dtype))};
    } else if (op.prim == Prim::transfer) {
      lower_upload(step);
    } else if (op.prim == Prim::random) {
      const int64_t one_draw[] = {0, 1};
      plan.steps.push_back({.prim = Prim::add,
                            .inputs = {step.inputs[0], constant(from_host(one_draw, 2, i64, {2}))},
                            .outputs = {step.outputs[1]},
                            .phase = op.phase});
      step.outputs.pop_back();
    }
    if (step.prim == Prim::convert) step.attributes = {};
    if (made.numel > 0) plan.steps.push_back(std::move(step));
  }

  void lower_upload(PlanStep& step) {
    if (step.inputs[0].rank == 0) step.prim = Prim::convert;
    if (step.inputs[0].dense) return;
    Layout packed = step.outputs[0];
    packed.device = cpu.index;
    plan.steps.push_back(copy_step(plan.add(Kind::temporary, packed), step.inputs[0], step.phase));
    step.inputs[0] = plan.steps.back().outputs[0];
  }

  const Trace& trace_;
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

/// Rewrites the GPU steps of one phase, and adds the steps that feed them to `host`.
void stage_phase(Plan& plan, std::vector<PlanStep>& host, std::vector<PlanStep>& device) {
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
        host.push_back(copy_step(slot, sent.emplace_back(input), step.phase));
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
  host.push_back(copy_step(plan.whole(received), plan.whole(packed), device[0].phase));
  host.back().prim = Prim::transfer;
}

}  // namespace

Plan lower(const Trace& trace) {
  Plan plan = std::move(Lowering(trace).plan);
  for (const PlanStep& step : plan.steps) plan.gpu = std::max(plan.gpu, step.device());
  return plan;
}

void settle_results(Plan& plan) {
  std::vector<int> phase_of(plan.buffers.size());
  for (const PlanStep& step : plan.steps) {
    each_output(step, [&](const Place& output) { phase_of[output.buffer] = step.phase; });
  }
  for (Plan::Result& result : plan.results) {
    int& buffer = result.place.buffer;
    if (buffer < 0) continue;
    const Kind kind = plan.buffers[buffer].kind;
    if (kind == Kind::input || kind == Kind::constant) continue;
    if (phase_of[buffer] != result.phase) {
      const Place from = plan.whole(buffer), to = plan.add(Kind::temporary, from);
      if (to.numel > 0) plan.steps.push_back(copy_step(to, from, result.phase));
      buffer = to.buffer;
    }
    plan.buffers[buffer].kind = Kind::result;
  }
}

// A graph freezes the arguments of its kernels, so numbers that change must lie in device memory.
void stage_host_values(Plan& plan) {
  if (plan.gpu < 0) return;
  std::vector<PlanStep> all = std::exchange(plan.steps, {});
  for (const int phase : {0, 1}) {
    std::vector<PlanStep> device;
    for (PlanStep& step : all) {
      if (step.phase != phase) continue;
      const bool is_host = step.device() < 0 || step.prim == Prim::transfer;
      (is_host ? plan.steps : device).push_back(std::move(step));
    }
    stage_phase(plan, plan.steps, device);
    std::ranges::move(device, std::back_inserter(plan.steps));
  }
}

void expand_copies(Plan& plan) {
  for (PlanStep& step : std::exchange(plan.steps, {})) {
    const auto copy = [&](const Place& to, const Place& from) {
      const Buffer &target = plan.buffers[to.buffer], &source = plan.buffers[from.buffer];
      const bool is_there = target.kind == Kind::temporary && source.kind == Kind::temporary &&
                            target.offset == source.offset && to.device == from.device;
      if (to.numel > 0 && !is_there) plan.steps.push_back(copy_step(to, from, step.phase));
    };
    if (step.prim == Prim::overwrite || step.prim == Prim::scatter_add) {
      copy(step.outputs[0], step.inputs[0]);
    }
    if (step.prim == Prim::overwrite) {
      copy(part_of(step.outputs[0], step.attributes.as<ViewAttrs>()), step.inputs[1]);
    } else if (step.prim == Prim::cat) {
      const Place& joined = step.outputs[0];
      const Shape shape(std::vector(joined.sizes, joined.sizes + joined.rank));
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
