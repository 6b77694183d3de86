// The fused kernels of kernels/rows.inc and kernels/updates.inc on SIMD packs, and random bits.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/fused.cpp"
#include <hwy/foreach_target.h>

#include "core/thread_pool.h"
#include "cpu/simd/lanes-inl.h"
#include "cpu/simd/math-inl.h"
#include "kernels/sequences.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

#define REEL_FN HWY_INLINE
#define REEL_LAMBDA HWY_ATTR
#include "kernels/rows.inc"
#include "kernels/updates.inc"
#undef REEL_FN
#undef REEL_LAMBDA

// The kernels come by value: what is behind a reference would be read again after every store.
template <class T, class K>
HWY_FLATTEN HWY_NOINLINE void run_rows(const K kernel, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) kernel(Lanes<T>(), row);
}

template <class T, class K>
HWY_FLATTEN HWY_NOINLINE void run_elements(const K step, int64_t begin, int64_t end) {
  Lanes<T>::each(end, step, begin);
}

template <class T>
void rows_of(const Launch& launch) {
  with_row_kernel<T>(launch, [](const auto& kernel, int64_t rows, int64_t length) {
    parallel_for(rows, 20 + static_cast<double>(length),
                 [&](int64_t begin, int64_t end) { run_rows<T>(kernel, begin, end); });
  });
}

template <class T, class K>
void update_with(const K& step, int64_t count) {
  constexpr int64_t chunk = 64;  // whole packs, so that no element's code depends on the split
  parallel_for(ceil_div(count, chunk), 0.4 * chunk, [&](int64_t begin, int64_t end) {
    run_elements<T>(step, begin * chunk, std::min(end * chunk, count));
  });
}

template <class T>
void update_of(const Launch& launch) {
  with_update_step<T>(launch, [&](auto step) {
    step.schedule(launch.attrs<UpdateAttrs>(), *launch.in(2).as<double>(),
                  *launch.in(3).as<double>());
    update_with<T>(step, launch.out().numel);
  });
}

/// The compiler runs the counters side by side.
HWY_FLATTEN void philox(Philox* bits, uint64_t seed, int64_t first, int64_t count, uint64_t draw) {
  for (int64_t k = 0; k < count; ++k)
    bits[k] = Philox(seed, static_cast<uint64_t>(first + k), draw);
}

}  // namespace

void add_fused(SimdTable& table) {
  table.philox = philox;
  table.rows = [](const Launch& launch) {
    launch.out().dtype == f32 ? rows_of<float>(launch) : rows_of<double>(launch);
  };
  table.update = [](const Launch& launch) {
    launch.out().dtype == f32 ? update_of<float>(launch) : update_of<double>(launch);
  };
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
