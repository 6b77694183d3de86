#include <reel/detail/thread_state.h>
#include <reel/detail/vectors.h>

#include <cmath>

#include "core/evaluate.h"
#include "cpu/simd/table.h"

namespace reel::detail {
namespace {

/// Whether a loop may stand in for ops on it. A longer vector is worth threads.
[[gnu::always_inline]] inline bool is_plain(const Tensor& x) {
  constexpr int64_t most_elements = 1 << 18;
  const Layout* layout = Access::array(x);
  return layout && layout->device < 0 && layout->contiguous && is_floating(layout->dtype) &&
         layout->numel <= most_elements && !x.requires_grad() && !is_inspected();
}

[[gnu::always_inline]] inline bool are_plain(const Tensor& a, const Tensor& b) {
  return is_plain(a) && is_plain(b) && layout_of(a).dtype == layout_of(b).dtype &&
         same_sizes(layout_of(a), layout_of(b));
}

}  // namespace

Reading::Reading(const Tensor& x) {
  if (is_plain(x) && layout_of(x).numel == 1) {
    number_ =
        with_real(layout_of(x).dtype, [&]<class T>(T) -> double { return *layout_of(x).as<T>(); });
  } else {
    pending_ = x;
  }
}

Tensor Reading::as_tensor() const {
  return is_known() ? scalar(number_) : reshape(pending_, {}).to(f64);
}

Reading inner(const Tensor& a, const Tensor& b) {
  if (!are_plain(a, b)) return sum(a.to(f64) * b);
  return with_real(layout_of(a).dtype, [&]<class T>(T) {
    return host::real_loops<T>(host::simd())
        .inner_product(layout_of(a).as<T>(), layout_of(b).as<T>(), layout_of(a).numel);
  });
}

Reading length_of(const Tensor& x) {
  const double squares = is_plain(x) ? inner(x, x).item() : 0;
  return squares > 0x1p-900 && squares < HUGE_VAL ? Reading(std::sqrt(squares)) : vector_norm(x);
}

Reading largest(const Tensor& x) {
  if (!is_plain(x)) return x.empty() ? Reading(0) : amax(abs(x));
  return with_real(layout_of(x).dtype, [&]<class T>(T) {
    return host::real_loops<T>(host::simd()).largest_size(layout_of(x).as<T>(), layout_of(x).numel);
  });
}

void add_scaled(Tensor& y, const Reading& factor, const Tensor& x) {
  if (!factor.is_known() || !are_plain(y, x)) {
    y += factor.as_tensor().to(x.dtype()) * x;
    return;
  }
  const Array& before = layout_of(y);
  Tensor fresh;
  if (before.base || !before.refs.unique())
    fresh = allocate_like(before, before.dtype, before.device);
  with_real(before.dtype, [&]<class T>(T) {
    host::real_loops<T>(host::simd())
        .add_scaled(layout_of(fresh.defined() ? fresh : y).as<T>(), before.as<T>(),
                    static_cast<T>(factor.item()), layout_of(x).as<T>(), before.numel);
  });
  if (fresh.defined()) y = std::move(fresh);
}

}  // namespace reel::detail
