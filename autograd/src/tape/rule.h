// What the transforms know of each primitive: its derivative in both modes, and its batched form.
// All rules are written with tensor ops, so they nest to any order.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/ops.h>

#include "tape/entry.h"

namespace reel::detail {

struct Batch;
/// Runs an op of one sample on a whole batch. rules/batching.h has these rules.
using BatchRule = Outputs (*)(const Batch& b);

/// What the tape has kept of a call.
class SavedCall {
 public:
  explicit SavedCall(Entry& taped) : entry(taped) {}

  /// A saved input, on the tape.
  [[nodiscard]] const Tensor& in(int i) const { return entry.inputs()[i]; }
  /// The saved first output, on the tape if the pass is being taped.
  [[nodiscard]] const Tensor& out() {
    if (!modes.taping) return entry.outputs()[0];
    if (!taped_out_.defined())
      taped_out_ = Access::share(Access::array(entry.outputs()[0]), &entry);
    return taped_out_;
  }
  [[nodiscard]] const Tensor& second_out() const { return entry.outputs()[1]; }
  template <class A>
  [[nodiscard]] const A& attrs() const {
    return entry.payload<A>();
  }

  Entry& entry;

 private:
  Tensor taped_out_;
};

/// A step of reverse mode. Its rule is called once for each input that needs a gradient, last input
/// first.
struct Pull : SavedCall {
  Pull(Entry& taped, Tensor gradient) : SavedCall(taped), g(std::move(gradient)) {}

  /// `g`, for a rule that uses it once: the last call gives it up, and so lends its memory.
  [[nodiscard]] Tensor take() { return is_last ? std::move(g) : Tensor(g); }
  /// The input's gradient so far, which may be undefined. A rule that takes it returns the sum.
  [[nodiscard]] Tensor take_sum() const { return sum ? std::move(*sum) : Tensor(); }

  Tensor g;  // of the output
  int input = 0;
  bool is_last = false;
  Tensor* sum = nullptr;
  Tensor shared[2];  // work that the calls for several inputs have in common
};

/// A step of forward mode. Its rule is called once, and may use the tangents up. Its result may
/// lack axes that a scalar or a bias is broadcast along.
struct Push : SavedCall {
  Push(Entry& taped, Tensors& tangents) : SavedCall(taped), t(tangents) {}

  [[nodiscard]] bool has(size_t i) const { return i < t.size() && t[i].defined(); }

  Tensors& t;  // of the inputs; undefined for zeros, but not all of them
};

/// Values that a derivative reads.
enum Saved : uint8_t { none = 0, in0 = 1, in1 = 2, in2 = 4, in3 = 8, out0 = 16, out1 = 32 };

struct Rule {
  /// By the input whose derivative needs them, in either mode.
  using Saves = std::array<unsigned, 3>;
  /// Both may return an undefined tensor for zeros.
  using Pullback = Tensor (*)(Pull& s);
  using Pushforward = Tensor (*)(Push& s);

  constexpr Rule(Saves saved, Pullback backward, Pushforward forward, BatchRule batched)
      : saves(saved), pull(backward), push(forward), batch(batched) {}

  Saves saves;
  Pullback pull;
  Pushforward push;
  BatchRule batch;
};

/// For a primitive that is never taped: it gives no floats, or serves untaped passes alone.
constexpr Rule without_derivative(BatchRule batch) { return {{}, nullptr, nullptr, batch}; }

// A primitive that has no rule does not link.
#define REEL_DECLARE_RULE(name, ...) extern const Rule name##_rule;
REEL_PRIMITIVES(REEL_DECLARE_RULE)
#undef REEL_DECLARE_RULE

/// Not const, so that the tests of gradcheck can plant wrong rules.
inline constinit const Rule* rules[] = {
#define REEL_RULE_ADDRESS(name, ...) &name##_rule,
    REEL_PRIMITIVES(REEL_RULE_ADDRESS)
#undef REEL_RULE_ADDRESS
};

inline const Rule& rule_for(Prim prim) { return *rules[index_of(prim)]; }

/// The pushforward of a primitive whose Jacobian in each input is symmetric, as a diagonal one is:
/// the sum of its pullbacks.
Tensor push_by_pulling(Push& s);

/// The pushforward of a primitive that is linear in its first input, and has at most one other.
template <class Attrs>
Tensor push_linear(Push& s) {
  if (s.t.size() == 1) return apply(s.entry.prim, s.attrs<Attrs>(), std::move(s.t[0]));
  return apply(s.entry.prim, s.attrs<Attrs>(), std::move(s.t[0]), s.in(1));
}

/// For a rule that computes the gradients of three inputs at once. That of the last input is asked
/// for first if at all, so only the others have to be kept.
Tensor one_of_three(Pull& s, const auto& compute) {
  if (!s.shared[0].defined()) {
    Outputs all = compute();
    std::move(all.begin(), all.begin() + 2, s.shared);
    if (s.input == 2) return std::move(all[2]);
  }
  return s.input == 0 ? std::move(s.shared[0]) : std::move(s.shared[1]);
}

/// The map of a view of a view.
ViewAttrs composed(const ViewAttrs& first, const ViewAttrs& second);
/// The pullback of a view with that map.
Tensor pull_through_view(Pull& s, ViewAttrs map);

/// For `eigh` or `svd`: a row of bools that hold for each value that is equal to another one.
Tensor tied_columns(SavedCall& s);

/// a + b, where an undefined tensor stands for zeros.
inline Tensor plus(Tensor a, Tensor b) {
  if (!a.defined()) return b;
  return b.defined() ? std::move(a) + b : std::move(a);
}

/// The sum of `x` over all axes but one, added to `addend` if that is defined.
inline Tensor sum_to_axis(const Tensor& x, int axis, Tensor addend) {
  const uint32_t others = ((1U << x.ndim()) - 1) & ~(1U << axis);
  return reduce(x, Reducer::sum, others, false, 1, std::move(addend));
}

}  // namespace reel::detail
