#include <reel/detail/thread_state.h>
#include <reel/internal/pending.h>
#include <reel/internal/vectors.h>

#include <cmath>
#include <utility>

#include "core/evaluate.h"
#include "cpu/simd/table.h"

namespace reel::detail {
namespace {

/// Whether a loop may stand in for ops on it. A longer vector is worth threads.
[[gnu::always_inline]] inline bool is_plain(const Tensor& x) {
  constexpr int64_t most_elements = 1 << 18;
  const Array* layout = Access::array(x);
  return layout && layout->device < 0 && layout->contiguous && is_floating(layout->dtype) &&
         layout->numel <= most_elements && !x.requires_grad() && !is_inspected() &&
         !is_pending(*layout);
}

[[gnu::always_inline]] inline bool are_plain(const Tensor& a, const Tensor& b) {
  return is_plain(a) && is_plain(b) && layout_of(a).dtype == layout_of(b).dtype &&
         same_sizes(layout_of(a), layout_of(b));
}

}  // namespace

bool is_plain_array(const Tensor& x) { return is_plain(x); }

template <class T>
double inner_of_many(const T* a, const T* b, int64_t n) {
  return host::real_loops<T>(host::simd()).inner_product(a, b, n);
}
template double inner_of_many(const float* a, const float* b, int64_t n);
template double inner_of_many(const double* a, const double* b, int64_t n);

template <class T>
void add_scaled_to_many(T* to, const T* y, T factor, const T* x, int64_t n) {
  host::real_loops<T>(host::simd()).add_scaled(to, y, factor, x, n);
}
template void add_scaled_to_many(float* to, const float* y, float factor, const float* x,
                                 int64_t n);
template void add_scaled_to_many(double* to, const double* y, double factor, const double* x,
                                 int64_t n);

Tensor divided(const Tensor& x, double divisor) {
  if (!is_plain(x) || std::cmp_greater(layout_of(x).numel, most_few_elements)) return x / divisor;
  const Array& given = layout_of(x);
  Tensor y = allocate_like(given, given.dtype, given.device);
  with_real(given.dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < given.numel; ++i)
      layout_of(y).as<T>()[i] = given.as<T>()[i] / static_cast<T>(divisor);
  });
  return y;
}

LazyNumber::LazyNumber(const Tensor& x) {
  if (is_plain(x) && layout_of(x).numel == 1) {
    number_ =
        with_real(layout_of(x).dtype, [&]<class T>(T) -> double { return *layout_of(x).as<T>(); });
  } else {
    pending_ = x;
  }
}

Tensor LazyNumber::as_tensor() const {
  return is_known() ? scalar(number_) : reshape(pending_, {}).to(f64);
}

LazyNumber inner(const Tensor& a, const Tensor& b) {
  if (!are_plain(a, b)) return sum(a.to(f64) * b);
  return with_real(layout_of(a).dtype, [&]<class T>(T) {
    const auto count = static_cast<size_t>(layout_of(a).numel);
    return inner<T>({layout_of(a).as<T>(), count}, {layout_of(b).as<T>(), count});
  });
}

LazyNumber length_of(const Tensor& x) {
  const double squares = is_plain(x) ? inner(x, x).item() : 0;
  return squares > 0x1p-900 && squares < HUGE_VAL ? LazyNumber(std::sqrt(squares)) : vector_norm(x);
}

LazyNumber largest(const Tensor& x) {
  if (!is_plain(x)) return x.empty() ? LazyNumber(0) : amax(abs(x));
  return with_real(layout_of(x).dtype, [&]<class T>(T) {
    const std::span<const T> all(layout_of(x).as<T>(), static_cast<size_t>(layout_of(x).numel));
    if (all.size() > most_few_elements)
      return host::real_loops<T>(host::simd()).largest_size(all.data(), std::ssize(all));
    double size = 0;
    for (const double each : all)
      size = std::abs(each) > size || std::isnan(each) ? std::abs(each) : size;
    return size;
  });
}

void add_scaled(Tensor& y, const LazyNumber& factor, const Tensor& x) {
  if (!factor.is_known() || !are_plain(y, x)) {
    y += factor.as_tensor().to(x.dtype()) * x;
    return;
  }
  const Array& before = layout_of(y);
  Tensor fresh;
  if (before.base || !before.refs.unique())
    fresh = allocate_like(before, before.dtype, before.device);
  with_real(before.dtype, [&]<class T>(T) {
    add_scaled_to_many(layout_of(fresh.defined() ? fresh : y).as<T>(), before.as<T>(),
                       static_cast<T>(factor.item()), layout_of(x).as<T>(), before.numel);
  });
  if (fresh.defined()) y = std::move(fresh);
}

}  // namespace reel::detail
