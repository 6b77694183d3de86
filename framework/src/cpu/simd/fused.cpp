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

/// Rows of so few classes would leave most lanes empty, or spend their time on sums across lanes.
constexpr int64_t most_turned_classes = 32, turned_rows = 64;

/// Does what the kernel does to each row, but on blocks of rows that are turned to lie side by
/// side.
template <class T>
HWY_FLATTEN HWY_NOINLINE void run_turned(const CrossEntropyRows<T> k, int64_t begin, int64_t end) {
  using V = Pack<T>;
  const auto transpose = real_loops<T>(simd()).transpose;
  T block[most_turned_classes * turned_rows], picked[turned_rows];
  for (int64_t first = begin; first < end; first += turned_rows) {
    const int64_t count = std::min(turned_rows, end - first);
    transpose(block, turned_rows, k.logits + first * k.n, k.n, count, k.n);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t target = k.targets[first + i];
      const bool counts = target != k.ignore_index && target >= 0 && target < k.n;
      k.counted[first + i] = counts ? 1 : 0;
      picked[i] = block[(counts ? target : 0) * turned_rows + i];
    }
    Lanes<T>::each(count, [&](auto at) HWY_ATTR {
      V peak(-infinity<T>), total(0);
      for (T* row = block; row < block + k.n * turned_rows; row += turned_rows)
        peak = hn::Max(at.load(row).raw, peak.raw);
      for (T* row = block; row < block + k.n * turned_rows; row += turned_rows) {
        const V e = exp_of_negative(at.load(row) - peak);
        at.store(row, e);
        total = total + e;
      }
      const auto is_ignored = at.load(k.counted + first) == V(0);
      const V scale = V(1) / total;
      for (T* row = block; row < block + k.n * turned_rows; row += turned_rows)
        at.store(row, pick(is_ignored, V(0), at.load(row) * scale));
      at.store(k.losses + first, pick(is_ignored, V(0), log(total) - (at.load(picked) - peak)));
    });
    transpose(k.probabilities + first * k.n, k.n, block, turned_rows, k.n, count);
  }
}

template <class T>
void rows_of(const Launch& launch) {
  with_row_kernel<T>(launch, []<class K>(const K& kernel, int64_t rows, int64_t length) {
    if constexpr (std::is_same_v<K, CrossEntropyRows<T>>) {
      if (length > 0 && length <= most_turned_classes && rows >= 16)
        return parallel_for(rows, 2 + static_cast<double>(length),
                            [&](int64_t begin, int64_t end) { run_turned(kernel, begin, end); });
    }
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
