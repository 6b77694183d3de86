// What a chain reads and writes, and the code that runs it on the CPU.
#pragma once

#include <memory>

#include "cpu/kernels.h"
#include "program/plan.h"

namespace reel::detail {

/// What a chain writes to memory and then what it reads there, each once: its operands.
struct ChainOperands {
  ChainOperands(const Plan& plan, const PlanStep& step);

  struct Operand {
    Place place;
    Loops<1> access;
    bool is_written;

    [[nodiscard]] bool repeats() const { return access.depth == 1 && access.inner_stride(0) == 0; }
    [[nodiscard]] bool is_flat() const { return access.depth == 1 && access.inner_stride(0) == 1; }
  };
  /// A chain's values are numbered: its operands first, then the results that it does not store.
  struct Member {
    int output;
    std::vector<int> inputs;
  };

  std::vector<Operand> operands;
  std::vector<Member> members;
  int value_count = 0;
};

class ChainKernel : public host::PreparedKernel {
 public:
  /// Computes elements [begin, end) of a chain with no reduction.
  virtual void run_range(void* const* addresses, int64_t /*begin*/, int64_t /*end*/) const {
    run(addresses);
  }

  /// Does what `run` does, if it is set, and spares a virtual call.
  void (*machine_code)(void* const* addresses) = nullptr;
};

/// For any chain: tiles that stay in the first-level cache go through the SIMD loops.
std::unique_ptr<ChainKernel> tiled_chain(const PlanStep& step, const ChainOperands& operands);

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

}  // namespace reel::detail
