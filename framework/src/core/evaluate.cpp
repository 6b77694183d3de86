#include "core/evaluate.h"

#include <reel/detail/fail.h>
#include <reel/internal/observer.h>
#include <reel/internal/transaction.h>

#include "core/counters.h"
#include "core/gpu.h"
#include "core/outputs.h"

namespace reel::detail {
namespace {

/// Tells the observers if the kernel refuses the values. One of them may let the call go on.
void launch_observed(const Call& call, const Launch& launch) {
  try {
    launch_on(launch.out().device, launch);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    if (!Observer::notify(&Observer::on_bad_values, call)) throw;
  }
}

}  // namespace

void launch_on_gpu(int device, const Launch& launch) {
  ++gpu_counts[device].kernel_launches;
  check_gpu(about(launch.prim).name, loaded_gpu_module().launch(device, &launch));
}

void copy_elements(const Layout& to, const Layout& from) {
  if (to.numel != 0) launch_on(to.device, {Prim::convert, 1, nullptr, {&from}, {&to}});
}

void evaluate_structured(const Call& call, int device, Tensor* outputs) {
  const Primitive& primitive = about(call.prim);
  const Structure& structure = structure_of(call.prim);
  if (primitive.family == Family::moving) {
    outputs[0] = structure.output(call, device, 0);
    return;
  }
  Launch launch{call.prim, static_cast<int>(call.inputs.size()), call.attributes.bytes, {}, {}};
  for (int i = 0; i < launch.input_count; ++i) launch.inputs[i] = &layout_of(call.input(i));
  for (size_t k = 0; k < primitive.outputs; ++k) {
    const auto reused = structure.reusable_input(call.attributes, call.inputs.size(), k);
    outputs[k] = call.writes_through ? share_elements(call.input(0), layout_of(call.input(0)))
                 : reused && may_overwrite(call, *reused) ? call.input(*reused).detach()
                                                          : structure.output(call, device, k);
    launch.outputs[k] = Access::array(outputs[k]);
  }
  if (outputs[0].empty()) return;
  if (call.goes_to_cells && Transaction::defer(call, {outputs, primitive.outputs})) return;
  if (modes.observer && primitive.fails == Fails::values) return launch_observed(call, launch);
  launch_on(launch.out().device, launch);
}

}  // namespace reel::detail
