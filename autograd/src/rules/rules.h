// Derivative rules. They are written with tensor ops, so the same rules give any order.
#pragma once

#include <reel/detail/building_blocks.h>
#include <reel/detail/thread_state.h>
#include <reel/ops.h>

#include <array>

#include "entry.h"

namespace reel::detail {

/// What a rule sees. It is called once for each input that needs a gradient, last input first.
class Step {
 public:
  Step(Entry& entry, Tensor gradient) : g(std::move(gradient)), entry_(entry) {}

  /// A saved input, on the tape.
  [[nodiscard]] const Tensor& in(int i) const { return entry_.inputs()[i]; }
  /// The saved first output, on the tape if the pass is being taped.
  [[nodiscard]] const Tensor& out() {
    if (!modes.recording) return entry_.outputs()[0];
    if (!taped_out_.defined())
      taped_out_ = Access::share(Access::array(entry_.outputs()[0]), &entry_);
    return taped_out_;
  }
  [[nodiscard]] const Tensor& second_out() const { return entry_.outputs()[1]; }
  template <class A>
  [[nodiscard]] const A& attrs() const {
    return entry_.payload<A>();
  }

  /// `g`, for a rule that uses it once: the last call gives it up, and so lends its memory.
  [[nodiscard]] Tensor spend() { return is_last ? std::move(g) : Tensor(g); }
  /// The input's gradient so far, which may be undefined. A rule that takes it returns the sum.
  [[nodiscard]] Tensor take_sum() const { return std::move(*sum); }

  Tensor g;  // of the output
  int input = 0;
  bool is_last = false;
  Tensor* sum = nullptr;
  Tensor shared[2];  // work that the calls for several inputs have in common

 private:
  Entry& entry_;
  Tensor taped_out_;
};

/// Values that a rule reads.
enum Saved : uint8_t { none = 0, in0 = 1, in1 = 2, out0 = 8, out1 = 16 };

struct Rule {
  Prim prim;
  unsigned saves[3];              // by the input whose gradient needs them
  Tensor (*derivative)(Step& s);  // may return undefined for zeros
};

std::span<const Rule> elementwise_rules();
std::span<const Rule> structure_rules();
std::span<const Rule> linalg_rules();
std::span<const Rule> layer_rules();

/// Not const, so that the tests of gradcheck can plant wrong rules.
inline Rule& rule_for(Prim prim) {
  static auto table = [] {
    std::array<Rule, primitive_count> rules{};
    for (auto* family : {elementwise_rules, structure_rules, linalg_rules, layer_rules}) {
      for (const Rule& rule : family()) rules[static_cast<size_t>(rule.prim)] = rule;
    }
    return rules;
  }();
  return table[static_cast<size_t>(prim)];
}

/// The sum of `x` over all axes but one, added to `addend` if that is defined.
inline Tensor sum_to_axis(const Tensor& x, int axis, Tensor addend) {
  const uint32_t others = ((1U << x.ndim()) - 1) & ~(1U << axis);
  return reduce(x, Reducer::sum, others, false, 1, std::move(addend));
}

}  // namespace reel::detail
