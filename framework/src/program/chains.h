// Runs a chain on the CPU, with no compiler: it interprets, over precompiled loops.
#pragma once

#include <memory>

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

class ChainKernel {
 public:
  virtual ~ChainKernel() = default;
  /// Computes all elements, given the address of each operand.
  virtual void run(void* const* addresses) const = 0;
  /// Computes elements [begin, end) of a chain with no reduction.
  virtual void run_range(void* const* addresses, int64_t /*begin*/, int64_t /*end*/) const {
    run(addresses);
  }
};

/// For a chain of one element: plain scalar code over registers.
std::unique_ptr<ChainKernel> scalar_chain(const PlanStep& step, const ChainOperands& operands);
/// For any other: tiles that stay in the first-level cache go through the SIMD loops.
std::unique_ptr<ChainKernel> tiled_chain(const PlanStep& step, const ChainOperands& operands);

/// Hands out registers, as values are computed and die.
class Registers {
 public:
  explicit Registers(const ChainOperands& chain)
      : last_use_(static_cast<size_t>(chain.value_count), -1), of_(last_use_.size(), -1) {
    for (int at = 0; at < std::ssize(chain.members); ++at) {
      for (const int value : chain.members[at].inputs) last_use_[value] = at;
    }
  }

  int take(int value) {
    if (free_.empty()) return of_[value] = count++;
    of_[value] = free_.back();
    free_.pop_back();
    return of_[value];
  }
  /// Frees the register of `value`, if it has one and member `at` was the last to read it.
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
