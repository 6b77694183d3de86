// A Fourier transform is linear, and its transpose is the transform in the other direction.
#include "rules/batching.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

Tensor pull_fourier(Pull& s) {
  using Kind = FourierAttrs::Kind;
  FourierAttrs back = s.attrs<FourierAttrs>();
  if (back.kind == Kind::from_real) {
    back.kind = Kind::to_real;
    return fourier(back, select(s.g, 0, 0), select(s.g, 0, 1));
  }
  if (!s.shared[0].defined() && back.kind == Kind::to_real) {
    back.kind = Kind::from_real;
    s.shared[0] = fourier(back, s.g, {});
  } else if (!s.shared[0].defined()) {
    back.kind = back.kind == Kind::forward ? Kind::inverse : Kind::forward;
    s.shared[0] = fourier(back, select(s.g, 0, 0), select(s.g, 0, 1));
  }
  return select(s.shared[0], 0, s.input);
}

Tensor push_fourier(Push& s) {
  const auto& attrs = s.attrs<FourierAttrs>();
  if (attrs.input_parts() == 1) return fourier(attrs, s.t[0], {});
  const auto part = [&](size_t k) { return s.has(k) ? s.t[k] : zeros_like(s.t[1 - k]); };
  return fourier(attrs, part(0), part(1));
}

Outputs batch_fourier(const Batch& b) {
  const auto& attrs = b.attrs<FourierAttrs>();
  const Tensor y = fourier(attrs, b.full(0), attrs.input_parts() == 2 ? b.full(1) : Tensor());
  return {attrs.kind == FourierAttrs::Kind::to_real ? y : transpose(y, 0, 1)};
}

}  // namespace

constexpr Rule fourier_rule{{}, pull_fourier, push_fourier, batch_fourier};

}  // namespace reel::detail
