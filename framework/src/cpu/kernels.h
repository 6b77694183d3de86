// The CPU's kernels.
#pragma once

#include <reel/detail/visibility.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/launch.h"

REEL_INTERNAL_BEGIN

namespace reel::detail::host {

/// A kernel whose layouts are settled, so that a call needs only the address of each operand.
class PreparedKernel {
 public:
  virtual ~PreparedKernel() = default;
  virtual void run(void* const* addresses) const = 0;
};

/// Runs the kernel of any primitive that has one.
void run(const Launch& launch);

/// For a kernel that refuses its values. If this is true, it returns, and else it throws.
inline bool fails_quietly(const Launch& launch) {
  if (launch.has_failed) *launch.has_failed = true;
  return launch.has_failed != nullptr;
}

using Kernel = void (*)(const Launch&);
inline constexpr size_t dtype_count = 6;

/// Computes one element of an elementwise primitive. It reads as many inputs as that takes.
using ScalarFunction = void (*)(void* out, const void* a, const void* b, const void* c);
/// By primitive, then by the dtype of the last input. Eager ops on one element and the interpreter
/// share it.
extern const std::array<std::array<ScalarFunction, dtype_count>, primitive_count> scalar_functions;

[[gnu::always_inline]] inline void run_on_one_element(const Launch& launch) {
  const Layout& last = launch.in(launch.input_count - 1);
  const void* const second = launch.input_count > 2 ? launch.in(1).data : last.data;
  scalar_functions[index_of(launch.prim)][static_cast<size_t>(last.dtype)](
      launch.out().data, launch.in(0).data, second, last.data);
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

/// How the weights of a `matmul` or a `conv` are laid out for the kernel that reads them: as panels
/// of columns, each of which is one stretch of memory.
struct Packing {
  int64_t width;           // of a panel, in elements
  bool is_paired = false;  // as bf16
  int winograd = 0;        // the side of its tiles of outputs, or 0 for the taps as they are
  bool operator==(const Packing&) const = default;
};
struct Panels {
  const void* first;
  Packing packing;
};
/// Both are for weights that many calls read.
bool is_worth_packing(const Launch& launch);
Packing packing_for(const Launch& launch);
int64_t packed_elements(const Launch& launch, const Packing& packing);
/// Of the call's second operand, which may have any strides. `room` is aligned.
void pack_weights(const Launch& launch, const Packing& packing, void* room);

/// Whether any call is faster with `rounds_to_bf16` on this CPU. Its weights may be ones that last.
bool gains_from_bf16(const Launch& launch, bool has_lasting_weights);

/// Either may be null.
void matmul(const Launch& launch, const Epilogue* epilogue, const Panels* panels);
/// For one small product, or else null. It takes the output's address, and then the inputs'.
std::unique_ptr<PreparedKernel> prepare_matmul(const Launch& launch);
/// The same for a short copy along one axis, or a small transpose.
std::unique_ptr<PreparedKernel> prepare_copy(const Layout& to, const Layout& from);
void conv(const Launch& launch, const Epilogue* epilogue, const Panels* panels);

/// The instruction sets that the kernels are built for and this CPU has, best first.
std::vector<std::string> supported_targets();
/// Switches all threads to one of them, so that tests can run each.
void use_target(const std::string& name);

}  // namespace reel::detail::host

REEL_INTERNAL_END
