// The code that runs a routine on the CPU.
//
// A block or a short chain becomes machine code where that can be had. Otherwise a block is
// interpreted, and a chain goes in tiles through the library's SIMD loops.
#pragma once

#include <memory>

#include "codegen/routine.h"
#include "cpu/kernels.h"

namespace reel::detail::compiler {

class FusedKernel : public host::PreparedKernel {
 public:
  /// Computes elements [begin, end) of a chain with no reduction.
  virtual void run_range(void* const* addresses, int64_t /*begin*/, int64_t /*end*/) const {
    run(addresses);
  }

  /// Does what `run` does, if it is set, and spares a virtual call.
  void (*machine_code)(void* const* addresses) = nullptr;
  /// The memory that it needs beyond a page of stack. Its address then comes before the operands'.
  int64_t spill_bytes = 0;
};

/// For any chain: tiles that stay in the first-level cache go through the SIMD loops.
/// An epilogue finds its input in the cache, and so prefetches nothing.
std::unique_ptr<FusedKernel> tiled_chain(const Routine& chain, bool is_epilogue);
/// For any block.
std::unique_ptr<FusedKernel> interpreted(const Routine& block);
/// For a block, or a chain that `fits_machine_code`. It is null on a CPU without AVX2, in a build
/// without asmjit, where memory cannot be made executable, or with REEL_MACHINE_CODE=0 in the
/// environment.
std::unique_ptr<FusedKernel> as_machine_code(const Routine& routine);
/// The bytes of a register in such code, or 0 if there is none.
int machine_vector_bytes();

/// Hands out registers, as values are computed and die.
class Registers {
 public:
  explicit Registers(size_t value_count) : last_use_(value_count, -1), of_(value_count, -1) {}

  /// To be called for each instruction in turn, before any `release`. Negative values are none.
  void note_uses(std::span<const int> values, int at) {
    for (const int value : values) {
      if (value >= 0) last_use_[value] = at;
    }
  }
  int take(int value) {
    if (free_.empty()) return of_[value] = count++;
    of_[value] = free_.back();
    free_.pop_back();
    return of_[value];
  }
  /// Frees the register of `value`, if it has one and instruction `at` was the last to read it.
  void release(int value, int at) {
    if (of_[value] < 0 || last_use_[value] != at) return;
    free_.push_back(of_[value]);
    last_use_[value] = -1;
  }
  /// Or -1.
  [[nodiscard]] int of(int value) const { return of_[value]; }

  int count = 0;

 private:
  std::vector<int> last_use_, of_, free_;
};

}  // namespace reel::detail::compiler
