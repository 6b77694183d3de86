#include <algorithm>
#include <cassert>

#include "core/evaluate.h"
#include "core/gpu.h"
#include "core/timings.h"
#include "program/scan_runner.h"

namespace reel::detail {
namespace {

using Kind = Buffer::Kind;

struct ChainAfterProduct : host::Epilogue {
  const ChainKernel* chain;
  void* const* addresses;

  static void run_chain(const Epilogue& epilogue, int64_t begin, int64_t end) {
    const auto& self = static_cast<const ChainAfterProduct&>(epilogue);
    self.chain->run_range(self.addresses, begin, end);
  }
};

}  // namespace

Frame::Frame(const Program& program)
    : program_(program),
      plan_(program.plan),
      regions_(plan_.buffers.size() + 2),
      conditions_(program.segments.size()),
      graphs_(program.segments.size()) {
  size_t layout_count = 0, address_count = 0;
  for (size_t at = 0; at < plan_.steps.size(); ++at) {
    layout_count += plan_.steps[at].inputs.size() + plan_.steps[at].outputs.size();
    address_count += program.code[at].operands.size();
  }
  layouts_.reserve(layout_count);  // pointers to both must stay valid
  addresses_.reserve(address_count);
  const auto laid_out = [&](const Place& place) {
    watch(layouts_.emplace_back(place).data, place);
    return &layouts_.back();
  };
  for (size_t at = 0; const PlanStep& step : plan_.steps) {
    const Program::Code& code = program.code[at++];
    tasks_.push_back({code.chain ? code.chain->machine_code : nullptr,
                      step.is_chain() ? code.chain.get() : code.prepared.get(),
                      addresses_.data() + addresses_.size()});
    for (const Place& operand : code.operands) watch(addresses_.emplace_back(), operand);
    scans_.push_back(step.scan ? std::make_unique<ScanRunner>(step, *code.body) : nullptr);
    Launch& launch = launches_.emplace_back(
        Launch{step.prim, static_cast<int>(step.inputs.size()), step.attributes.words().data()});
    if (step.scan || tasks_.back().machine_code || tasks_.back().kernel) continue;
    std::ranges::transform(step.inputs, launch.inputs, laid_out);
    std::ranges::transform(step.outputs, launch.outputs, laid_out);
  }
  for (size_t k = 0; k < conditions_.size(); ++k) {
    if (plan_.segments[k].condition.buffer >= 0) watch(conditions_[k], plan_.segments[k].condition);
  }
}

Frame::~Frame() = default;

void Frame::watch(void*& pointer, const Place& nested) {
  const Place place = plan_.outermost(nested);
  const Buffer& buffer = plan_.buffers[place.buffer];
  pointer = nullptr;
  if (buffer.kind == Kind::constant) {
    pointer = layout_of(buffer.constant).as<char>() + place.offset;
  } else if (buffer.kind == Kind::temporary) {
    regions_[plan_.buffers.size() + (place.device < 0 ? 0 : 1)].pointers.emplace_back(
        &pointer, buffer.offset + place.offset);
  } else {
    regions_[place.buffer].pointers.emplace_back(&pointer, place.offset);
  }
}

void Frame::rest() {
  if (plan_.workspace_bytes[0] <= 64 << 10) return;
  workspaces_[0] = {};
  has_workspaces_ = false;
}

void Frame::run_on_gpu(size_t at) const {
  const Launch& launch = launches_[at];
  if (plan_.steps[at].is_chain()) {
    program_.library.launch(program_.code[at].generated, tasks_[at].addresses);
  } else if (launch.prim == Prim::transfer) {
    const Layout &from = launch.in(0), &to = launch.out();
    const size_t bytes = static_cast<size_t>(to.numel) * size_of(to.dtype);
    check_gpu("to", loaded_gpu_module().upload(plan_.gpu, to.data, from.data, bytes));
  } else {
    launch_on_gpu(plan_.gpu, launch);
  }
}

void Frame::run_product(size_t at) const {
  const Launch& launch = launches_[at];
  const Program::Code& code = program_.code[at];
  const ChainAfterProduct epilogue{
      {ChainAfterProduct::run_chain, launch.out().data}, code.chain.get(), tasks_[at].addresses};
  std::shared_ptr<const host::Panels> panels;
  if (code.weights)
    panels = code.weights->panels_for(
        launch, *inputs_[plan_.buffers[plan_.steps[at].inputs[1].buffer].input]);
  const host::Epilogue* after = code.chain ? &epilogue : nullptr;
  launch.prim == Prim::matmul ? host::matmul(launch, after, panels.get())
                              : host::conv(launch, after, panels.get());
}

void Frame::run_step(size_t at) const {
  const Launch& launch = launches_[at];
  void** addresses = tasks_[at].addresses;
  if (launch.prim == Prim::scan) return scans_[at]->run(addresses);
  if (tasks_[at].machine_code) return tasks_[at].machine_code(addresses);
  if (tasks_[at].kernel) return tasks_[at].kernel->run(addresses);
  if (!launch.outputs[0]) return run_on_gpu(at);
  // A copy into a result that has taken over its input.
  if (launch.prim == Prim::convert && launch.in(0).data == launch.out().data) return;
  if (launch.out().device >= 0) return run_on_gpu(at);
  if (launch.prim == Prim::put && plan_.buffers[plan_.steps[at].outputs[0].buffer].input >= 0)
    undo_log_.note(launch.out(), launch.in(1));
  program_.code[at].chain || program_.code[at].weights ? run_product(at) : host::run(launch);
}

inline void Frame::run_tasks(size_t begin, size_t end) const {
  for (const Task *task = tasks_.data() + begin, *last = tasks_.data() + end; task != last;
       ++task) {
    if (task->machine_code) [[likely]] {
      task->machine_code(task->addresses);
    } else {
      task->kernel ? task->kernel->run(task->addresses)
                   : run_step(static_cast<size_t>(task - tasks_.data()));
    }
  }
}

void Frame::run_steps(size_t begin, size_t end) const {
  if (!modes.timings) return run_tasks(begin, end);
  for (size_t at = begin; at < end; ++at) {
    std::optional<Timed> timed;  // a scan's own steps are timed
    if (!scans_[at]) timed.emplace(program_.code[at].name.c_str(), plan_.steps[at].device());
    run_step(at);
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
  for (size_t segment = 0; segment < program_.segments.size(); ++segment) run_segment(segment);
}

bool Frame::outcome_of(size_t segment) const {
  const Place& condition = plan_.segments[segment].condition;
  const void* element = conditions_[segment];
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
    bind(buffer, layout_of(*inputs[position]).data);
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
      asm volatile("");
      segment = part.next[1];
    } else {
      segment = part.next[0];
    }
    if (segment == 0) return {};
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
    const Array* memory =
        in_place && buffer.input >= 0 ? &layout_of(*inputs[buffer.input]) : nullptr;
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
    const Place& place = plan_.results[program_.segments[segment].results[k]].place;
    const Buffer& buffer = plan_.buffers[place.buffer];
    const Tensor* source = &buffer.constant;
    if (buffer.kind == Kind::result) source = &results[program_.holders[place.buffer]];
    if (!source->defined()) source = inputs[buffer.input];
    Layout layout = place;
    const bool has_moved = buffer.kind != Kind::constant;
    layout.data =
        (has_moved ? regions_[place.buffer].start : layout_of(*source).as<char>()) + place.offset;
    const bool is_whole =
        buffer.kind != Kind::result && same_place(place, plan_.whole(place.buffer));
    results[k] = is_whole ? source->detach() : share_elements(*source, layout);
  }
}

std::optional<size_t> follow_guards(Frame& frame, const Tensor* const* inputs) {
  return frame.follow_guards(inputs);
}

void run_segment(Frame& frame, size_t segment, const Tensor* const* inputs, Tensor* results,
                 bool in_place) {
  frame.run(frame.program().starts[segment], inputs, results, in_place);
}

}  // namespace reel::detail
