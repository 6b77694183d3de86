// The CPU's kernels.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "kernels/launch.h"

namespace reel::detail::host {

/// Runs the kernel of any primitive that has one.
void run(const Launch& launch);

using Kernel = void (*)(const Launch&);
inline constexpr size_t dtype_count = 6;

/// By primitive, then by the dtype of the last input: plain scalar code, with no set-up.
extern const std::array<std::array<Kernel, dtype_count>, elementwise_count> one_element_kernels;

inline void run_on_one_element(const Launch& launch) {
  const DType dtype = launch.in(launch.input_count - 1).dtype;
  one_element_kernels[static_cast<size_t>(launch.prim)][static_cast<size_t>(dtype)](launch);
}

void elementwise(const Launch& launch);
#define REEL_DECLARE(name, ...) void name(const Launch& launch);
REEL_KERNEL_PRIMITIVES(REEL_DECLARE)
REEL_HOST_PRIMITIVES(REEL_DECLARE)
#undef REEL_DECLARE

/// The instruction sets that the kernels are built for and this CPU has, best first.
std::vector<std::string> supported_targets();
/// Switches all threads to one of them, so that tests can run each.
void use_target(const std::string& name);

}  // namespace reel::detail::host
