// The CPU's kernels.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/launch.h"

namespace reel::detail::host {

/// A kernel whose layouts are settled, so that a call needs only the address of each operand.
class PreparedKernel {
 public:
  virtual ~PreparedKernel() = default;
  virtual void run(void* const* addresses) const = 0;
};

/// Runs the kernel of any primitive that has one.
void run(const Launch& launch);

using Kernel = void (*)(const Launch&);
inline constexpr size_t dtype_count = 6;

/// By primitive, then by the dtype of the last input: plain scalar code, with no set-up.
extern const std::array<std::array<Kernel, dtype_count>, primitive_count> one_element_kernels;

inline void run_on_one_element(const Launch& launch) {
  const DType dtype = launch.in(launch.input_count - 1).dtype;
  one_element_kernels[static_cast<size_t>(launch.prim)][static_cast<size_t>(dtype)](launch);
}

/// A rough cost of one element of an elementwise primitive.
inline double nanoseconds_of(Prim prim, DType dtype) {
  const Cost cost = about(prim).cost;
  const double each_byte = cost == Cost::simple ? 0.05 : cost == Cost::series ? 0.2 : 2;
  return each_byte * static_cast<double>(size_of(dtype));
}

void elementwise(const Launch& launch);
#define REEL_DECLARE(name, ...) void name(const Launch& launch);
REEL_KERNEL_PRIMITIVES(REEL_DECLARE)
REEL_HOST_PRIMITIVES(REEL_DECLARE)
#undef REEL_DECLARE

/// Work on each stretch of a product's result as soon as that is done, while it is in the cache.
struct Epilogue {
  void (*run)(const Epilogue& epilogue, int64_t begin, int64_t end);
  const void* result;

  template <class T>
  void operator()(const T* first, int64_t count) const {
    const int64_t begin = first - static_cast<const T*>(result);
    run(*this, begin, begin + count);
  }
};

/// The weights of a `matmul` or a `conv`, laid out as a tile reads them.
struct Panels {
  const void* first;
  int64_t width;  // in elements
};
/// The second operand of such a call, with the result's columns as its first axis and the steps of
/// their sums along the others; or nothing, if panels would not speed the call up.
std::optional<Layout> packable_weights(const Launch& launch);
/// Of the panels that this CPU's tiles read.
int64_t panel_width(DType dtype);
/// `room` is aligned, and holds all columns of all panels.
void pack_panels(const Layout& weights, void* room);

/// Either may be null.
void matmul(const Launch& launch, const Epilogue* epilogue, const Panels* panels);
/// For one small product, or else null. It takes the output's address, and then the inputs'.
std::unique_ptr<PreparedKernel> prepare_matmul(const Launch& launch);
/// The same for a short copy along one axis.
std::unique_ptr<PreparedKernel> prepare_copy(const Layout& to, const Layout& from);
void conv(const Launch& launch, const Epilogue* epilogue, const Panels* panels);

/// The instruction sets that the kernels are built for and this CPU has, best first.
std::vector<std::string> supported_targets();
/// Switches all threads to one of them, so that tests can run each.
void use_target(const std::string& name);

}  // namespace reel::detail::host
