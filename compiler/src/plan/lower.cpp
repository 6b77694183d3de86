// From a graph to steps that a device's kernels can run.
//
// Each op that computes something becomes a step with new buffers. A view becomes no step: `x[2]`
// is the buffer of x with an offset. The passes that add copies to a plan are here too.
#include <reel/detail/from_ranges.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/array.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

using Kind = Buffer::Kind;

/// A longer graph would take more memory and time to build than it saves.
constexpr double most_captured_ops = 1 << 17;

/// How many ops a graph of all the callee's iterations would have. That is infinite unless it is a
/// scan of a fixed length that needs nothing of the host.
double captured_ops(const Callee& callee) {
  const Scan* const scan = callee.as_scan();
  if (!scan || scan->shape.end != ScanShape::End::length) return HUGE_VAL;
  const auto is_on_host = [](const Graph::Value& value) {
    return value.layout->device < 0 && !(value.constant.defined() && value.layout->rank == 0);
  };
  if (std::ranges::any_of(scan->body.values, is_on_host)) return HUGE_VAL;
  double count = 1;
  for (const Graph::Op& op : scan->body.ops) {
    if (op.prim == Prim::update || op.prim == Prim::random) return HUGE_VAL;
    count += op.callee ? captured_ops(*op.callee) : 1;
  }
  return count * static_cast<double>(std::max<int64_t>(scan->shape.length, 1));
}

class Lowering {
 public:
  explicit Lowering(Graph& graph)
      : graph_(graph), starts_(graph.values.size()), is_used_(starts_.size()) {
    plan.buffers.reserve(graph.values.size());
    plan.steps.reserve(graph.ops.size());
    plan.first_lasting_input = graph.first_lasting_input;
    plan.rounds_to_bf16 = graph.rounds_to_bf16;
    for (const Graph::Value& value : graph.values)
      plan.gpu = std::max<int>(plan.gpu, value.layout->device);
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
      place(*value, plan.add(Kind::input, *graph.values[*value].layout));
      plan.buffers.back().input = k;
    }
    add_segments();
    for (Graph::Op& op : graph.ops) {
      op.callee ? lower_callee(op) : lower(op);
      op = {};  // the next steps can use its memory
    }
    for (const auto& [use, segment, replaces] : graph.results)
      plan.results.push_back({use ? std::optional(view_of(use->value)) : std::nullopt,
                              last_parts_[segment], replaces});
    for (const auto& [segment, condition, next] : graph.guards) {
      plan.segments[last_parts_[segment]].condition = view_of(condition);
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

  // A callee that the host drives cannot be part of a GPU's graph.
  void lower_callee(const Graph::Op& op) {
    if (op.callee->is_identity()) {
      place(op.outputs[0], view_of(op.inputs[0].value));
      return;
    }
    const bool is_captured = captured_ops(*op.callee) <= most_captured_ops;
    if (plan.gpu >= 0 && !is_captured) start_next_part(op.segment);
    const Scan* const scan = scan_of(op);
    PlanStep step{.kind = scan ? PlanStep::Kind::scan : PlanStep::Kind::call,
                  .prim = op.prim,
                  .segment = last_parts_[op.segment],
                  .is_captured = is_captured,
                  .callee = op.callee};
    const size_t carry_count = scan ? scan->shape.carry_count : 0;
    for (const Graph::Use& input : op.inputs) step.inputs.push_back(view_of(input.value));
    for (size_t k = 0; k < op.outputs.size(); ++k) {
      const size_t value = op.outputs[k];
      if (scan && k >= std::max<size_t>(carry_count, 1) && !is_used_[value]) continue;
      step.outputs.push_back(place(value, plan.add(Kind::temporary, *graph_.values[value].layout)));
      if (scan) step.body_results.push_back(scan->body.results[k]);
    }
    for (size_t k = 0; k < carry_count; ++k)
      step.outputs.push_back(plan.add(Kind::temporary, BufferView(step.outputs[k])));
    plan.steps.push_back(std::move(step));
    if (plan.gpu >= 0 && !is_captured) start_next_part(op.segment);
  }

  /// Equal numbers share one buffer, which lets steps on them be merged.
  BufferView constant(const Tensor& x) {
    const Layout& layout = layout_of(x);
    if (layout.rank != 0 || layout.device >= 0) return plan.add(Kind::constant, layout, x);
    int64_t bits = 0;
    std::memcpy(&bits, layout.data, size_of(layout.dtype));
    const auto [found, is_new] = numbers_.try_emplace({layout.dtype, bits});
    if (is_new) found->second = plan.add(Kind::constant, layout, x);
    return found->second;
  }

  BufferView view_of(size_t value) {
    const Graph::Value& described = graph_.values[value];
    if (!starts_[value]) place(value, constant(described.constant));
    BufferView view{
        described.constant.defined() ? layout_of(described.constant) : *described.layout,
        starts_[value]->buffer, starts_[value]->offset};
    view.data = nullptr;
    return view;
  }

  BufferView place(size_t value, const BufferView& view) {
    starts_[value] = {view.buffer, view.offset};
    return view;
  }

  void lower(const Graph::Op& op) {
    PlanStep step{.prim = op.prim, .attributes = op.attributes, .segment = last_parts_[op.segment]};
    step.inputs.reserve(op.inputs.size());
    for (const Graph::Use& input : op.inputs) step.inputs.push_back(view_of(input.value));
    const Layout& made = *graph_.values[op.outputs[0]].layout;
    Layout unused;
    if (op.prim == Prim::view ||
        (op.prim == Prim::reshape &&
         reshaped_layout(step.inputs[0], op.attributes.as<ReshapeAttrs>().to, unused))) {
      const int64_t offset =
          op.prim == Prim::view
              ? view_strides(step.inputs[0], op.attributes.as<ViewAttrs>(), unused)
              : 0;
      starts_[op.outputs[0]] = {step.inputs[0].buffer, step.inputs[0].offset + offset};
      return;
    }
    for (const size_t value : op.outputs) {
      step.outputs.push_back(place(value, plan.add(Kind::temporary, *graph_.values[value].layout)));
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
    step.kind = PlanStep::kind_of(step.prim);
    if (step.kind == PlanStep::Kind::copy) step.attributes = {};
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
  struct Start {
    int buffer;
    int64_t offset;
  };
  std::vector<std::optional<Start>> starts_;  // by value
  std::vector<bool> is_used_;                 // likewise
  std::vector<size_t> last_parts_;            // by the graph's segment
  std::map<std::pair<DType, int64_t>, BufferView> numbers_;
};

Layout bytes_on(int device, int64_t count) {
  Layout layout{.dtype = u8, .device = static_cast<int8_t>(device), .rank = 1};
  layout.sizes[0] = count;
  layout.strides[0] = 1;
  classify(layout);
  return layout;
}

/// By buffer.
std::vector<size_t> writing_segments(const Plan& plan) {
  std::vector<size_t> segments(plan.buffers.size());
  for (const PlanStep& step : plan.steps) {
    each_output(step, [&](const BufferView& output) { segments[output.buffer] = step.segment; });
  }
  return segments;
}

/// Rewrites the GPU steps of one segment, and adds the steps that feed them to `host`.
void stage_segment(Plan& plan, std::vector<PlanStep>& host, std::vector<PlanStep>& device) {
  constexpr int64_t slot_bytes = 16;  // a number, or the generator's state
  std::vector<BufferView> sent;
  const int packed = plan.add(Kind::temporary, bytes_on(cpu.index, 0)).buffer;
  const int received = plan.add(Kind::temporary, bytes_on(plan.gpu, 0)).buffer;
  for (PlanStep& step : device) {
    each_input(step, [&](BufferView& input) {
      const bool is_fixed = plan.buffers[input.buffer].kind == Kind::constant;
      if (input.device >= 0 || is_fixed) return;
      const auto same = [&](const BufferView& other) { return same_view(other, input); };
      const int64_t at = std::ranges::find_if(sent, same) - sent.begin();
      BufferView slot{input, packed, at * slot_bytes};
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
  plan.buffers[packed].is_kept = plan.buffers[received].is_kept = true;
  host.push_back(copy_step(plan.whole(received), plan.whole(packed), device[0].segment));
  host.back().kind = PlanStep::Kind::kernel;
  host.back().prim = Prim::transfer;
}

}  // namespace

Plan lower(Graph graph) {
  Plan plan = std::move(Lowering(graph).plan);
  order_segments(plan);
  return plan;
}

void settle_results(Plan& plan) {
  std::vector<size_t> segment_of = writing_segments(plan);
  for (Plan::Result& result : plan.results) {
    if (!result.view) continue;
    int& buffer = result.view->buffer;
    const Kind kind = plan.buffers[buffer].kind;
    if (kind == Kind::input || kind == Kind::constant) continue;
    if (segment_of[buffer] != result.segment) {
      const BufferView from = plan.whole(buffer), to = plan.add(Kind::temporary, from);
      if (to.numel > 0) plan.steps.push_back(copy_step(to, from, result.segment));
      segment_of.push_back(result.segment);
      buffer = to.buffer;
    }
    plan.buffers[buffer].kind = Kind::result;
  }
  sort_by_segment(plan.steps);
}

void settle_rows(Plan& plan) {
  const std::vector<size_t> segment_of = writing_segments(plan);
  for (auto& [result, segment, replaces] : plan.results) {
    BufferView& view = *result;
    if (plan.buffers[view.buffer].kind != Kind::temporary || !view.contiguous ||
        !plan.covers(view) || (plan.gpu < 0 && segment_of[view.buffer] != segment)) {
      Layout packed = view;
      packed.contiguous = true;
      reshaped_layout(Layout(packed), shape_of(view), packed);
      const BufferView copy = plan.add(Kind::temporary, packed);
      if (copy.numel > 0) plan.steps.push_back(copy_step(copy, view, segment));
      view = copy;
    }
    plan.buffers[view.buffer].kind = Kind::result;
  }
  sort_by_segment(plan.steps);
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
    const auto copy = [&](const BufferView& to, const BufferView& from) {
      const BufferView a = plan.outermost(to), b = plan.outermost(from);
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

}  // namespace reel::detail::compiler
