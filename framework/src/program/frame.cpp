#include <algorithm>

#include "core/evaluate.h"
#include "core/gpu.h"
#include "core/timings.h"
#include "program/program.h"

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
    Task task{{step.prim, static_cast<int>(step.inputs.size()), step.attributes.words().data()},
              addresses_.data() + addresses_.size(),
              code.chain.get()};
    std::ranges::transform(step.inputs, task.launch.inputs, laid_out);
    std::ranges::transform(step.outputs, task.launch.outputs, laid_out);
    for (const Place& operand : code.operands) watch(addresses_.emplace_back(), operand);
    tasks_.push_back(task);
  }
}

void Frame::watch(void*& pointer, const Place& place) {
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

void Frame::move(Region& region, char* start) {
  region.start = start;
  for (const auto& [pointer, offset] : region.pointers) *pointer = start + offset;
}

void Frame::rest() {
  if (plan_.workspace_bytes[0] > 64 << 10) workspaces_[0] = {};
}

void Frame::run_on_gpu(size_t at) const {
  const Launch& launch = tasks_[at].launch;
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

inline void Frame::run_step(size_t at) const {
  const auto& [launch, addresses, chain] = tasks_[at];
  if (!launch.outputs[0]) return chain ? chain->run(addresses) : run_on_gpu(at);
  // A copy into a result that has taken over its input.
  if (launch.prim == Prim::convert && launch.in(0).data == launch.out().data) return;
  if (launch.out().device >= 0) return run_on_gpu(at);
  if (!chain) return host::run(launch);
  const ChainAfterProduct epilogue{
      {ChainAfterProduct::run_chain, launch.out().data}, chain, addresses};
  launch.prim == Prim::matmul ? host::matmul(launch, &epilogue) : host::conv(launch, &epilogue);
}

void Frame::run_steps(size_t begin, size_t end) const {
  if (!modes.timings) [[likely]] {
    for (size_t at = begin; at < end; ++at) run_step(at);
    return;
  }
  for (size_t at = begin; at < end; ++at) {
    const Timed timed(program_.code[at].name.c_str(), plan_.steps[at].device());
    run_step(at);
  }
}

void Frame::run(size_t segment, const Tensor* const* inputs, Tensor* results, bool in_place) {
  const Program::Segment& part = program_.segments[segment];
  for (const int k : {0, 1}) {
    if (plan_.workspace_bytes[k] == 0 || workspaces_[k].defined()) continue;
    workspaces_[k] = allocate("compile", {plan_.workspace_bytes[k]}, u8, k == 0 ? -1 : plan_.gpu);
    bind(static_cast<int>(plan_.buffers.size()) + k, layout_of(workspaces_[k]).data);
  }
  for (const auto& [buffer, position] : part.inputs)
    bind(buffer, layout_of(*inputs[position]).data);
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
  thread_counts.kernel_launches.set(thread_counts.kernel_launches.get() + part.launches);
  run_steps(part.begin, part.first_on_gpu);
  if (part.first_on_gpu < part.end) {
    if (!graphs_[segment]) graphs_[segment] = std::make_unique<GraphReplay>(*this, segment);
    graphs_[segment]->run();
  }
}

void Frame::show_results(size_t segment, const Tensor* const* inputs, Tensor* results) const {
  for (const int k : program_.segments[segment].shown) {
    const Place& place = plan_.results[k].place;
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

}  // namespace reel::detail
