// Computes a call: allocates its outputs and launches the device's kernel. Knows no tape.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>

#include "core/array.h"
#include "cpu/kernels.h"
#include "kernels/launch.h"

REEL_INTERNAL_BEGIN

namespace reel::detail {

void launch_on_gpu(int device, const Launch& launch);

inline void launch_on(int device, const Launch& launch) {
  if (device >= 0) return launch_on_gpu(device, launch);
  thread_counts.kernel_launches.bump();
  host::run(launch);
}

/// Copies and converts `from`, of the shape of `to` or rank 0, into the elements of `to`.
void copy_elements(const Layout& to, const Layout& from);

void evaluate_structured(const Call& call, int device, Tensor* outputs);

[[gnu::always_inline]] inline void evaluate_elementwise(const Call& call, int device,
                                                        Tensor& output) {
  Launch launch;
  launch.prim = call.prim;
  launch.input_count = static_cast<int>(call.inputs.size());
  // The result takes after the first dense input that is not rank 0, or else any that is not.
  const Layout* model = &layout_of(call.input(0));
  for (int i = 0; i < launch.input_count; ++i) {
    const Layout& input = layout_of(call.input(i));
    launch.inputs[i] = &input;
    if (model->rank == 0 || (!model->dense && input.dense && input.rank != 0)) model = &input;
  }
  const DType dtype = about(call.prim).signature == Signature::comparison
                          ? boolean
                          : launch.inputs[launch.input_count - 1]->dtype;
  const Tensor* donor = nullptr;
  for (int i = 0; !donor && i < launch.input_count; ++i) {
    const Layout& input = launch.in(i);
    if (may_overwrite(call, i) && input.rank == model->rank && input.dtype == dtype &&
        input.device == device && same_order(input, *model)) {
      donor = call.inputs[i];
    }
  }
  if (!donor) {
    output =
        model->rank == 0 ? allocate_scalar(dtype, device) : allocate_like(*model, dtype, device);
  }
  launch.outputs[0] = &layout_of(donor ? *donor : output);
  if (device < 0 && model->numel == 1) {
    thread_counts.kernel_launches.bump();
    host::run_on_one_element(launch);
  } else if (model->numel != 0) {
    launch_on(device, launch);
  }
  // Moved and not shared, which saves two locked instructions: a third of a small op.
  if (donor) std::swap(Access::array(output), Access::array(const_cast<Tensor&>(*donor)));
}

}  // namespace reel::detail

REEL_INTERNAL_END
