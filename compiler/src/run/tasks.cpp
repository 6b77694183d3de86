#include "run/tasks.h"

#include <reel/detail/fail.h>
#include <reel/internal/observer.h>

#include <cstring>

#include "core/evaluate.h"
#include "core/gpu.h"
#include "run/band_runner.h"
#include "run/scan_runner.h"

namespace reel::detail::compiler {
namespace {

template <class F>
class FunctionTask final : public Task {
 public:
  explicit FunctionTask(F function) : function_(std::move(function)) {}
  void run(void* const* addresses) const override { function_(addresses); }

 private:
  F function_;
};

template <class F>
std::unique_ptr<Task> task_of(F function) {
  return std::make_unique<FunctionTask<F>>(std::move(function));
}

struct ChainAfterProduct : host::Epilogue {
  const FusedKernel* chain;
  void* const* addresses;

  static void run_chain(const Epilogue& epilogue, int64_t begin, int64_t end) {
    const auto& self = static_cast<const ChainAfterProduct&>(epilogue);
    self.chain->run_range(self.addresses, begin, end);
  }
};

/// A product on the CPU that has packed weights, an epilogue, or both.
std::unique_ptr<Task> product_task(const PlanStep& step, const Program::Code& code,
                                   const Launch& launch, const Frame& frame) {
  const std::optional<int> weights = frame.program().plan.buffers[step.inputs[1].buffer].input;
  return task_of([=, &code, &frame](void* const* addresses) {
    const ChainAfterProduct epilogue{
        {ChainAfterProduct::run_chain, launch.out().data}, code.fused.get(), addresses};
    const auto panels =
        code.weights ? code.weights->panels_for(launch, frame.input(*weights)) : nullptr;
    const host::Epilogue* after = code.fused ? &epilogue : nullptr;
    launch.prim == Prim::matmul ? host::matmul(launch, after, panels.get())
                                : host::conv(launch, after, panels.get());
  });
}

std::unique_ptr<Task> kernel_task(const PlanStep& step, const Launch& launch, Frame& frame) {
  const Plan& plan = frame.program().plan;
  if (step.prim == Prim::transfer) {
    // Numbers such as a learning rate mostly stay as they were, and are then not sent again.
    const auto sent =
        plan.buffers[step.outputs[0].buffer].is_kept ? std::make_shared<std::string>() : nullptr;
    return task_of([launch, sent](void* const* /*addresses*/) {
      const Layout &from = launch.in(0), &to = launch.out();
      const size_t bytes = static_cast<size_t>(to.numel) * size_of(to.dtype);
      const std::string_view numbers(from.as<char>(), bytes);
      if (sent && *sent == numbers) return;
      check_gpu("to", loaded_gpu_module().upload(to.device, to.data, from.data, bytes));
      if (sent) *sent = numbers;
    });
  }
  if (step.device() >= 0)
    return task_of(
        [launch](void* const* /*addresses*/) { launch_on_gpu(launch.out().device, launch); });
  if (step.prim == Prim::put && plan.buffers[step.outputs[0].buffer].input && !frame.deadline()) {
    return task_of([launch, &frame](void* const* /*addresses*/) {
      frame.undo_log().note(launch.out(), launch.in(1));
      host::run(launch);
    });
  }
  return task_of([launch](void* const* /*addresses*/) { host::run(launch); });
}

/// The callee gets copies of its operands, since it may keep them.
void call(const PlanStep& step, void* const* addresses) {
  const Unobserved unobserved;
  const Scoped untaped(modes.taping, false);
  Tensors operands;
  operands.reserve(step.inputs.size());
  for (const BufferView& input : step.inputs) {
    const Tensor& copy = operands.emplace_back(allocate_like(input, input.dtype, input.device));
    copy_row_major(input, layout_of(copy).data, *addresses++);
  }
  const Tensors outputs = step.callee->evaluate(operands);
  const auto fits = [](const Tensor& output, const BufferView& traced) {
    const Layout& made = layout_of(output);
    return made.dtype == traced.dtype && made.device == traced.device && same_sizes(made, traced);
  };
  if (!std::ranges::equal(outputs, step.outputs, fits))
    fail(step.callee->name(), "its outputs must have the shapes and dtypes that were recorded");
  for (const Tensor& output : outputs)
    copy_row_major(layout_of(output), *addresses++, layout_of(output).data);
}

}  // namespace

void copy_row_major(const Layout& layout, void* to, const void* from) {
  if (layout.device < 0) {
    if (layout.numel > 0) std::memcpy(to, from, static_cast<size_t>(bytes_of(layout)));
    return;
  }
  Layout target = layout, source = layout;
  target.data = to;
  source.data = const_cast<void*>(from);
  copy_elements(target, source);
}

std::unique_ptr<Task> task_for(const PlanStep& step, const Program::Code& code,
                               const Launch& launch, Frame& frame) {
  if (step.shares_launch) return task_of([](void* const* /*addresses*/) {});
  if (code.generated.number >= 0) {
    return task_of([&library = frame.program().library, &code](void* const* addresses) {
      library.launch(code.generated, addresses);
    });
  }
  switch (step.kind) {
    case PlanStep::Kind::scan:
      return task_of([runner = std::make_unique<ScanRunner>(step, *code.body, frame.deadline())](
                         void* const* addresses) { runner->run(addresses); });
    case PlanStep::Kind::call:
      return task_of([&step](void* const* addresses) { call(step, addresses); });
    case PlanStep::Kind::bands:
      return task_of([runner = std::make_unique<BandRunner>(step, *code.body, frame)](
                         void* const* addresses) { runner->run(addresses); });
    case PlanStep::Kind::copy:
      return task_of([launch](void* const* /*addresses*/) {
        // A result may have taken over the memory of its input.
        if (launch.in(0).data == launch.out().data) return;
        launch.out().device < 0 ? host::run(launch) : launch_on_gpu(launch.out().device, launch);
      });
    case PlanStep::Kind::product_with_epilogue:
      return product_task(step, code, launch, frame);
    case PlanStep::Kind::chain:  // these two have code of their own
    case PlanStep::Kind::block:
    case PlanStep::Kind::kernel:
      break;
  }
  return code.weights ? product_task(step, code, launch, frame) : kernel_task(step, launch, frame);
}

}  // namespace reel::detail::compiler
