// Sends each primitive to its kernel, and holds the kernels that only hand work on.
#include "cpu/kernels.h"

#include <reel/detail/fail.h>

#include "core/thread_pool.h"
#include "cpu/simd/table.h"
#include "kernels/sequences.h"

#include <algorithm>
#include <cassert>
#include <span>

namespace reel::detail::host {
namespace {

/// Runs a kernel that is written as a function of one index.
struct EachIndex {
  double nanoseconds;

  void operator()(int64_t count, const auto& body) const {
    parallel_for(count, nanoseconds, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  }
};

template <Prim P, class T>
constexpr Kernel one_element_kernel() {
  if constexpr (!takes_type<P, T>) {
    return nullptr;
  } else {
    return [](const Launch& launch) {
      using F = scalar_math::Function<P>;
      auto& out = *launch.out().as<ResultOf<P, T>>();
      const auto first = *launch.in(0).as<FirstOf<P, T>>();
      if constexpr (about(P).arity == 1) out = F::of(first);
      if constexpr (about(P).arity == 2) out = F::of(first, *launch.in(1).as<T>());
      if constexpr (about(P).arity == 3) {
        out = F::of(first, *launch.in(1).as<T>(), *launch.in(2).as<T>());
      }
    };
  }
}

template <Prim P>
constexpr std::array<Kernel, dtype_count> one_element_row() {
  return {one_element_kernel<P, uint8_t>(), one_element_kernel<P, uint8_t>(),
          one_element_kernel<P, int32_t>(), one_element_kernel<P, int64_t>(),
          one_element_kernel<P, float>(),   one_element_kernel<P, double>()};
}

}  // namespace

constinit const std::array<std::array<Kernel, dtype_count>, primitive_count> one_element_kernels =
    [] {
      std::array<std::array<Kernel, dtype_count>, primitive_count> table{};
#define REEL_ROW(name, ...) table[index_of(Prim::name)] = one_element_row<Prim::name>();
      REEL_ELEMENTWISE_PRIMITIVES(REEL_ROW)
#undef REEL_ROW
      return table;
    }();

void run(const Launch& launch) {
  static constexpr auto kernels = [] {
    std::array<Kernel, primitive_count> table{};
    table.fill(elementwise);
#define REEL_ROW(name, ...) table[index_of(Prim::name)] = name;
    REEL_KERNEL_PRIMITIVES(REEL_ROW)
    REEL_HOST_PRIMITIVES(REEL_ROW)
#undef REEL_ROW
    return table;
  }();
  assert(about(launch.prim).family != Family::moving);
  kernels[index_of(launch.prim)](launch);
}

void check(const Launch& launch) {
  const auto& [op, cause, is_numerical] = launch.attrs<CheckAttrs>();
  const std::span holds(launch.in(0).as<uint8_t>(), static_cast<size_t>(launch.in(0).numel));
  if (std::ranges::count(holds, 0) == 0) return;
  is_numerical ? fail<NumericalError>(op, cause) : fail(op, cause);
}

void iota(const Launch& launch) {
  EachIndex{0.5}(launch.out().numel, Iota{launch.out().as<int64_t>()});
}

void random(const Launch& launch) {
  run_random(launch, [](int64_t count, const auto blocks) {
    parallel_for(count, 20, [&](int64_t begin, int64_t end) {
      constexpr int64_t batch = 64;
      Philox bits[batch];
      for (int64_t first = begin; first < end; first += batch) {
        const int64_t n = std::min(batch, end - first);
        simd().philox(bits, blocks.seed, first, n, blocks.draw);
        for (int64_t k = 0; k < n; ++k) blocks.fill(first + k, bits[k]);
      }
    });
  });
}

void searchsorted(const Launch& launch) { run_searchsorted(launch, EachIndex{30}); }

void avg_pool(const Launch& launch) { simd().avg_pool(launch); }
void avg_pool_grad(const Launch& launch) { simd().avg_pool_grad(launch); }

void softmax(const Launch& launch) { simd().rows(launch); }
void softmax_grad(const Launch& launch) { simd().rows(launch); }
void layer_norm(const Launch& launch) { simd().rows(launch); }
void layer_norm_grad(const Launch& launch) { simd().rows(launch); }
void cross_entropy_grad(const Launch& launch) { simd().rows(launch); }
void update(const Launch& launch) { simd().update(launch); }

void cross_entropy(const Launch& launch) {
  const int64_t classes = launch.in(0).sizes[1];
  const int64_t ignored = launch.attrs<CrossEntropyAttrs>().ignore_index;
  for (int64_t row = 0; row < launch.in(1).numel; ++row) {
    const int64_t target = launch.in(1).as<int64_t>()[row];
    if (target != ignored && (target < 0 || target >= classes)) {
      fail("cross_entropy", "index ", target, " is out of range for size ", classes);
    }
  }
  simd().rows(launch);
}

}  // namespace reel::detail::host
