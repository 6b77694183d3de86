// Runs a program on the tensors of one call.
//
// The frame knows each pointer that leads into each input, result and workspace. A call moves those
// whose memory has moved since the last call, and then goes through the steps of a segment.
#include <reel/detail/pooled_list.h>
#include <reel/internal/builtins.h>
#include <reel/internal/pending.h>

#include <algorithm>
#include <cassert>

#include "core/evaluate.h"
#include "core/gpu.h"
#include "core/timings.h"
#include "run/tasks.h"

namespace reel::detail::compiler {
namespace {

using Kind = Buffer::Kind;

}  // namespace

Frame::Frame(const Program& program, Deadline* deadline)
    : program_(program),
      plan_(program.plan),
      deadline_(deadline),
      regions_(plan_.buffers.size() + 2),
      conditions_(program.segments.size()),
      graphs_(program.segments.size()) {
  size_t layout_count = 0, address_count = 0;
  int64_t spill_bytes = 0;
  for (size_t at = 0; at < plan_.steps.size(); ++at) {
    layout_count += plan_.steps[at].inputs.size() + plan_.steps[at].outputs.size();
    address_count += program.code[at].operands.size() + 1;
    if (program.code[at].fused)
      spill_bytes = std::max(spill_bytes, program.code[at].fused->spill_bytes);
  }
  if (spill_bytes > 0) spills_.emplace(spill_bytes);
  layouts_.reserve(layout_count);  // pointers to both must stay valid
  addresses_.reserve(address_count);
  const auto laid_out = [&](const BufferView& view) {
    watch(layouts_.emplace_back(view).data, view);
    return &layouts_.back();
  };
  for (size_t at = 0; const PlanStep& step : plan_.steps) {
    const Program::Code& code = program.code[at++];
    if (code.fused && code.fused->spill_bytes > 0) addresses_.push_back(spills_->data());
    Runner runner{code.fused ? code.fused->machine_code : nullptr, code.prepared.get(),
                  addresses_.data() + addresses_.size()};
    if (code.fused && (runner.machine_code || step.kind != PlanStep::Kind::product_with_epilogue))
      runner.task = code.fused.get();
    for (const BufferView& operand : code.operands) watch(addresses_.emplace_back(), operand);
    if (!runner.task) {
      Launch launch{step.prim, static_cast<int>(step.inputs.size()),
                    step.attributes.words().data()};
      launch.rounds_to_bf16 = step.rounds_to_bf16;
      launch.has_failed = deadline ? &deadline->has_failed : nullptr;
      if (!step.has_body()) {
        std::ranges::transform(step.inputs, launch.inputs, laid_out);
        std::ranges::transform(step.outputs, launch.outputs, laid_out);
      }
      runner.task = tasks_.emplace_back(task_for(step, code, launch, *this)).get();
    }
    runners_.push_back(runner);
  }
  for (size_t k = 0; k < conditions_.size(); ++k) {
    if (const auto& condition = plan_.segments[k].condition) watch(conditions_[k], *condition);
  }
  if (deadline) rehearse();
}

Frame::~Frame() = default;

void Frame::watch(void*& pointer, const BufferView& nested) {
  const BufferView view = plan_.outermost(nested);
  const Buffer& buffer = plan_.buffers[view.buffer];
  pointer = nullptr;
  if (buffer.kind == Kind::constant) {
    pointer = layout_of(buffer.constant).as<char>() + view.offset;
  } else if (buffer.kind == Kind::temporary) {
    regions_[plan_.buffers.size() + (view.device < 0 ? 0 : 1)].pointers.emplace_back(
        &pointer, buffer.offset + view.offset);
  } else {
    regions_[view.buffer].pointers.emplace_back(&pointer, view.offset);
  }
}

void Frame::rest() {
  if (plan_.workspace_bytes[0] <= 64 << 10 || deadline_) return;
  workspaces_[0] = {};
  has_workspaces_ = false;
}

void Frame::run_steps(size_t begin, size_t end) const {
  if (!modes.timings) return run_tasks(begin, end);
  for (size_t at = begin; at < end; ++at) {
    std::optional<Timed> timed;  // the steps of a body are timed
    if (!program_.code[at].body)
      timed.emplace(program_.code[at].name.c_str(), plan_.steps[at].device());
    run_tasks(at, at + 1);
  }
}

void Frame::allocate_workspaces() {
  for (const int k : {0, 1}) {
    if (plan_.workspace_bytes[k] == 0 || workspaces_[k].defined()) continue;
    workspaces_[k] = allocate("compile", {plan_.workspace_bytes[k]}, u8, k == 0 ? -1 : plan_.gpu);
    bind(static_cast<int>(plan_.buffers.size()) + k, layout_of(workspaces_[k]).data);
  }
  has_workspaces_ = true;
}

void Frame::run_gpu_steps(size_t segment) {
  if (!graphs_[segment]) graphs_[segment] = std::make_unique<GraphReplay>(*this, segment);
  graphs_[segment]->run();
}

[[gnu::always_inline]] inline void Frame::run_segment(size_t segment) {
  const Program::Segment& part = program_.segments[segment];
  thread_counts.kernel_launches.set(thread_counts.kernel_launches.get() + part.launches);
  modes.timings ? run_steps(part.begin, part.first_on_gpu)
                : run_tasks(part.begin, part.first_on_gpu);
  if (part.first_on_gpu != part.end) run_gpu_steps(segment);
}

void Frame::run_as_bound() {
  if (deadline_) return run_tasks(0, runners_.size());
  // Its addresses move on each run, so a GPU's graph of its own would cost more than it saves.
  for (const Program::Segment& part : program_.segments) {
    thread_counts.kernel_launches.set(thread_counts.kernel_launches.get() + part.launches);
    modes.timings ? run_steps(part.begin, part.end) : run_tasks(part.begin, part.end);
  }
}

bool Frame::outcome_of(size_t segment) const {
  return is_true(*plan_.segments[segment].condition, conditions_[segment]);
}

bool is_true(const Layout& condition, const void* element) {
  alignas(8) char copy[8];
  if (condition.device >= 0) {
    ++gpu_counts[condition.device].host_reads;
    check_gpu("bool", loaded_gpu_module().download(condition.device, copy, element,
                                                   size_of(condition.dtype)));
    element = copy;
  }
  return with_type(condition.dtype,
                   [&]<class T>(T) { return *static_cast<const T*>(element) != 0; });
}

inline void Frame::bind_inputs(size_t segment, const Tensor* const* inputs) {
  inputs_ = inputs;
  for (const auto& [buffer, position] : program_.segments[segment].inputs)
    bind(buffer, force(*inputs[position]).data);
}

std::optional<size_t> Frame::follow_guards(const Tensor* const* inputs) {
  if (!program_.segments[0].ends_in_guard) return 0;
  if (!has_workspaces_) allocate_workspaces();
  for (size_t segment = 0;;) {
    const Program::Segment& part = program_.segments[segment];
    if (!part.ends_in_guard) return part.origin;
    bind_inputs(segment, inputs);
    run_segment(segment);
    const void* const condition = conditions_[segment];
    // A branch and not an index, so that the processor can guess it and run ahead.
    if (part.tests_a_byte ? *static_cast<const uint8_t*>(condition) != 0
                          : condition && outcome_of(segment)) {
      REEL_KEEP_BRANCH();
      segment = part.next[1];
    } else {
      segment = part.next[0];
    }
    if (segment == 0) return {};
  }
}

bool Frame::run_to_guard(size_t segment, const Tensor* const* inputs) {
  if (!has_workspaces_) allocate_workspaces();
  for (;; segment = program_.segments[segment].next[0]) {
    bind_inputs(segment, inputs);
    run_segment(segment);
    if (plan_.segments[segment].condition) return outcome_of(segment);
  }
}

void Frame::run(size_t segment, const Tensor* const* inputs, Tensor* results, bool in_place) {
  assert(!program_.segments[segment].ends_in_guard);
  if (!has_workspaces_) allocate_workspaces();
  do {
    bind_inputs(segment, inputs);
    if (!program_.segments[segment].results.empty())
      make_results(segment, inputs, results, in_place);
    undo_log_.forget();
    try {
      run_segment(segment);
    } catch (...) {
      undo_log_.undo();
      throw;
    }
    segment = program_.segments[segment].next[0];
  } while (segment != 0);
}

inline void Frame::make_results(size_t segment, const Tensor* const* inputs, Tensor* results,
                                bool in_place) {
  const Program::Segment& part = program_.segments[segment];
  for (const auto [number, holder] : part.made) {
    const Buffer& buffer = plan_.buffers[number];
    const Array* memory = in_place && buffer.input ? &force(*inputs[*buffer.input]) : nullptr;
    if (!memory || memory->base || !memory->refs.unique()) {
      results[holder] = allocate_like(buffer.layout, buffer.layout.dtype, buffer.layout.device);
      memory = &layout_of(results[holder]);
    }
    bind(number, memory->data);
  }
  // Views are made first, so that nothing fails once variables have changed in place.
  if (!part.shown.empty()) show_results(segment, inputs, results);
}

void Frame::show_results(size_t segment, const Tensor* const* inputs, Tensor* results) const {
  for (const int k : program_.segments[segment].shown) {
    const BufferView& view = *plan_.results[program_.segments[segment].results[k]].view;
    const Buffer& buffer = plan_.buffers[view.buffer];
    const Tensor* source = &buffer.constant;
    if (buffer.kind == Kind::result) source = &results[program_.holders[view.buffer]];
    if (!source->defined()) source = inputs[*buffer.input];
    Layout layout = view;
    const bool has_moved = buffer.kind != Kind::constant;
    layout.data =
        (has_moved ? regions_[view.buffer].start : layout_of(*source).as<char>()) + view.offset;
    const bool is_whole = buffer.kind != Kind::result && same_view(view, plan_.whole(view.buffer));
    results[k] = is_whole ? source->detach() : share_elements(*source, layout);
  }
}

std::optional<size_t> follow_guards(Frame& frame, const Tensor* const* inputs) {
  return frame.follow_guards(inputs);
}

bool run_to_guard(Frame& frame, size_t segment, const Tensor* const* inputs) {
  return frame.run_to_guard(frame.program().starts[segment], inputs);
}

void run_segment(Frame& frame, size_t segment, const Tensor* const* inputs, Tensor* results,
                 bool in_place) {
  frame.run(frame.program().starts[segment], inputs, results, in_place);
}

Tensors run_program(const Program& program, const Tensors& inputs, size_t result_count) {
  PooledList<const Tensor*> addresses;
  addresses.reserve(inputs.size());
  for (const Tensor& input : inputs) addresses.push_back(&input);
  Tensors results(result_count);
  run_segment(*borrow_frame(program), 0, addresses.data(), results.data(), false);
  return results;
}

}  // namespace reel::detail::compiler
