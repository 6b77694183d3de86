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

class Lowering {
 public:
  explicit Lowering(const Graph& graph)
      : graph_(graph), places_(graph.values.size()), is_used_(places_.size()) {
    plan.buffers.reserve(graph.values.size());
    plan.steps.reserve(graph.ops.size());
    plan.first_lasting_input = graph.first_lasting_input;
    for (const Graph::Value& value : graph.values)
      plan.gpu = std::max<int>(plan.gpu, value.layout.device);
    for (const Graph::Op& op : graph.ops) {
      for (const Graph::Use& input : op.inputs) is_used_[input.value] = true;
    }
    for (const Graph::Result& result : graph.results) {
      if (result.use) is_used_[result.use->value] = true;
    }
    for (const Graph::Guard& guard : graph.guards) is_used_[guard.condition] = true;
    for (int k = 0; k < std::ssize(graph.inputs); ++k) {
      const std::optional<size_t> value = graph.inputs[k];
      if (!value) continue;
      places_[*value] = plan.add(Kind::input, graph.values[*value].layout);
      plan.buffers.back().input = k;
    }
    add_segments();
    for (const Graph::Op& op : graph.ops) op.scan ? lower_scan(op) : lower(op);
    for (const auto& [use, segment, replaces] : graph.results)
      plan.results.push_back(
          {use ? place_of(use->value) : Place(), last_parts_[segment], replaces});
    for (const auto& [segment, condition, next] : graph.guards) {
      plan.segments[last_parts_[segment]].condition = place_of(condition);
      plan.segments[last_parts_[segment]].next = next;
    }
    for (size_t k = 1; k < last_parts_.size(); ++k)
      plan.segments[k].parent = last_parts_[plan.segments[k].parent];
  }

  Plan plan;

 private:
  void add_segments() {
    for (size_t k = 0, count = segment_count(graph_); k < count; ++k) {
      plan.segments.push_back({.origin = k, .parent = k == 0 ? 0 : k - 1, .repeats = k > 0});
      last_parts_.push_back(k);
    }
    for (const Graph::Guard& guard : graph_.guards) {
      for (const std::optional<size_t>& next : guard.next) {
        if (next) plan.segments[*next] = {.origin = *next, .parent = guard.segment};
      }
    }
  }

  void start_next_part(size_t origin) {
    const size_t before = std::exchange(last_parts_[origin], plan.segments.size());
    plan.segments[before].next[0] = plan.segments.size();
    plan.segments.push_back(
        {.origin = origin, .parent = before, .repeats = plan.segments[before].repeats});
  }

  // The host drives a scan, so it cannot be part of a GPU's graph.
  void lower_scan(const Graph::Op& op) {
    if (plan.gpu >= 0) start_next_part(op.segment);
    PlanStep step{.prim = op.prim, .segment = last_parts_[op.segment], .scan = op.scan};
    const size_t carry_count = op.scan->course.carry_count;
    for (const Graph::Use& input : op.inputs) step.inputs.push_back(place_of(input.value));
    for (size_t k = 0; k < op.outputs.size(); ++k) {
      const size_t value = op.outputs[k];
      if (k >= std::max<size_t>(carry_count, 1) && !is_used_[value]) continue;
      step.outputs.push_back(places_[value] =
                                 plan.add(Kind::temporary, graph_.values[value].layout));
      step.body_results.push_back(op.scan->body.results[k]);
    }
    for (size_t k = 0; k < carry_count; ++k)
      step.outputs.push_back(plan.add(Kind::temporary, Place(step.outputs[k])));
    plan.steps.push_back(std::move(step));
    if (plan.gpu >= 0) start_next_part(op.segment);
  }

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
    PlanStep step{.prim = op.prim, .attributes = op.attributes, .segment = last_parts_[op.segment]};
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
  std::vector<Place> places_;       // by value
  std::vector<bool> is_used_;       // likewise
  std::vector<size_t> last_parts_;  // by the graph's segment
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
  order_segments(plan);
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
      if (to.numel > 0) plan.steps.push_back(copy_step(to, from, result.segment));
      segment_of.push_back(result.segment);
      buffer = to.buffer;
    }
    plan.buffers[buffer].kind = Kind::result;
  }
  sort_by_segment(plan.steps);
}

void settle_rows(Plan& plan) {
  for (auto& [place, segment, replaces] : plan.results) {
    if (plan.buffers[place.buffer].kind != Kind::temporary || !place.contiguous ||
        !plan.covers(place)) {
      Layout packed = place;
      packed.contiguous = true;
      reshaped_layout(Layout(packed), shape_of(place), packed);
      const Place copy = plan.add(Kind::temporary, packed);
      if (copy.numel > 0) plan.steps.push_back(copy_step(copy, place, segment));
      place = copy;
    }
    plan.buffers[place.buffer].kind = Kind::result;
  }
}

// A graph freezes the arguments of its kernels, so numbers that change must lie in device memory.
void stage_host_values(Plan& plan) {
  if (plan.gpu < 0) return;
  std::vector<PlanStep> all = std::exchange(plan.steps, {});
  for (auto step = all.begin(); step != all.end();) {
    std::vector<PlanStep> device;
    for (const size_t segment = step->segment; step != all.end() && step->segment == segment;
         ++step)
      (is_for_the_host(*step) ? plan.steps : device).push_back(std::move(*step));
    stage_segment(plan, plan.steps, device);
    std::ranges::move(device, std::back_inserter(plan.steps));
  }
}

void expand_copies(Plan& plan) {
  for (PlanStep& step : std::exchange(plan.steps, {})) {
    const auto copy = [&](const Place& to, const Place& from) {
      const Place a = plan.outermost(to), b = plan.outermost(from);
      const Buffer &target = plan.buffers[a.buffer], &source = plan.buffers[b.buffer];
      const bool share_memory = a.buffer == b.buffer ||
                                (target.kind == Kind::temporary && source.kind == Kind::temporary &&
                                 target.offset == source.offset && to.device == from.device);
      const bool is_there = share_memory && a.offset == b.offset;
      if (to.numel > 0 && !is_there) plan.steps.push_back(copy_step(to, from, step.segment));
    };
    if (step.prim == Prim::scatter_add || step.prim == Prim::put)
      copy(step.outputs[0], step.inputs[0]);
    if (step.prim == Prim::overwrite || step.prim == Prim::cat) {
      for (const auto& [to, from] : copies_of(step)) copy(to, from);
    } else {
      plan.steps.push_back(std::move(step));
    }
  }
}

}  // namespace reel::detail
