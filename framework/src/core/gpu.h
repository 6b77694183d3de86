// Finds the CUDA module, on first use.
#pragma once

#include <reel/detail/fail.h>
#include <reel/detail/visibility.h>
#include <reel/device.h>

#include "kernels/gpu_module.h"

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// The module, once `device` is known to exist.
const GpuModule& gpu_module(const char* op, Device device);

/// The module, when some tensor already lives on a GPU.
const GpuModule& loaded_gpu_module();

/// Throws the message that a function of the module returned, if any.
inline void check_gpu(const char* op, const char* message) {
  if (message) fail(op, message);
}

}  // namespace reel::detail

REEL_INTERNAL_END
