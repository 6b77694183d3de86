// Sends each primitive to its kernel, and holds the kernels that only hand work on.
#include "cpu/kernels.h"

#include <reel/detail/fail.h>

#include "core/thread_pool.h"
#include "cpu/simd/table.h"
#include "kernels/sequences.h"

#include <algorithm>
#include <cassert>
#include <numbers>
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

/// So many blocks of random bits are made at a time.
constexpr int64_t random_batch = 64;

/// Does what `RandomBlocks::fill` does for normal draws, with the SIMD series in place of libm.
template <class T>
void fill_normal(const RandomBlocks<T>& blocks, int64_t first, std::span<const Philox> bits) {
  constexpr int64_t width = RandomBlocks<T>::width, room = random_batch * width / 2;
  T uniforms[2 * room], radii[room], sines[room], cosines[room];
  const int64_t pairs = std::ssize(bits) * width / 2;
  const RandomBlocks<T> uniform{
      .out = uniforms, .count = 2 * pairs, .kind = RandomAttrs::Kind::uniform};
  for (size_t k = 0; k < bits.size(); ++k) uniform.fill(static_cast<int64_t>(k), bits[k]);
  for (int64_t i = 0; i < pairs; ++i) {
    radii[i] = 1 - uniforms[2 * i];
    sines[i] = T(2 * std::numbers::pi) * uniforms[2 * i + 1];
  }
  const auto map = [&](Prim prim, T* out, const void* in) {
    simd().elementwise[index_of(prim)][static_cast<size_t>(sizeof(T) == 4 ? f32 : f64)](out, &in, 0,
                                                                                        pairs);
  };
  map(Prim::log, radii, radii);
  for (int64_t i = 0; i < pairs; ++i) radii[i] *= -2;
  map(Prim::sqrt, radii, radii);
  map(Prim::cos, cosines, sines);
  map(Prim::sin, sines, sines);
  for (int64_t i = 0; i < pairs; ++i) {
    uniforms[2 * i] = radii[i] * cosines[i];
    uniforms[2 * i + 1] = radii[i] * sines[i];
  }
  std::copy_n(uniforms, std::min(2 * pairs, blocks.count - first * width),
              blocks.out + first * width);
}

template <Prim P, class T>
constexpr ScalarFunction scalar_function() {
  if constexpr (!takes_type<P, T>) {
    return nullptr;
  } else {
    return [](void* result, const void* a, [[maybe_unused]] const void* b,
              [[maybe_unused]] const void* c) {
      using F = scalar_math::Function<P>;
      auto& out = *static_cast<ResultOf<P, T>*>(result);
      const auto first = *static_cast<const FirstOf<P, T>*>(a);
      if constexpr (about(P).arity == 1) out = F::of(first);
      if constexpr (about(P).arity == 2) out = F::of(first, *static_cast<const T*>(b));
      if constexpr (about(P).arity == 3) {
        out = F::of(first, *static_cast<const T*>(b), *static_cast<const T*>(c));
      }
    };
  }
}

template <Prim P>
constexpr std::array<ScalarFunction, dtype_count> scalar_row() {
  return {scalar_function<P, uint8_t>(), scalar_function<P, uint8_t>(),
          scalar_function<P, int32_t>(), scalar_function<P, int64_t>(),
          scalar_function<P, float>(),   scalar_function<P, double>()};
}

}  // namespace

constinit const std::array<std::array<ScalarFunction, dtype_count>, primitive_count>
    scalar_functions = [] {
      std::array<std::array<ScalarFunction, dtype_count>, primitive_count> table{};
#define REEL_ROW(name, ...) table[index_of(Prim::name)] = scalar_row<Prim::name>();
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
  if (std::ranges::count(holds, 0) == 0 || fails_quietly(launch)) return;
  is_numerical ? fail<NumericalError>(op, cause) : fail(op, cause);
}

void iota(const Launch& launch) {
  EachIndex{0.5}(launch.out().numel, Iota{launch.out().as<int64_t>()});
}

void random(const Launch& launch) {
  run_random(launch, [](int64_t count, const auto blocks) {
    parallel_for(count, 20, [&](int64_t begin, int64_t end) {
      Philox bits[random_batch];
      for (int64_t first = begin; first < end; first += random_batch) {
        const int64_t n = std::min(random_batch, end - first);
        simd().philox(bits, blocks.seed, first, n, blocks.draw);
        if constexpr (std::is_floating_point_v<std::remove_pointer_t<decltype(blocks.out)>>) {
          if (blocks.kind == RandomAttrs::Kind::normal) {
            fill_normal(blocks, first, {bits, static_cast<size_t>(n)});
            continue;
          }
        }
        for (int64_t k = 0; k < n; ++k) blocks.fill(first + k, bits[k]);
      }
    });
  });
}

void searchsorted(const Launch& launch) { run_searchsorted(launch, EachIndex{30}); }

void avg_pool(const Launch& launch) { simd().avg_pool(launch); }
void avg_pool_grad(const Launch& launch) { simd().avg_pool_grad(launch); }

void fourier(const Launch& launch) {
  (launch.out().dtype == f32 ? simd().floats.fourier : simd().doubles.fourier)(launch);
}

void sample_image(const Launch& launch) {
  (launch.out().dtype == f32 ? simd().floats.sample_image : simd().doubles.sample_image)(launch);
}
void sample_image_grad(const Launch& launch) { sample_image(launch); }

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
      if (fails_quietly(launch)) return;
      fail("cross_entropy", "index ", target, " is out of range for size ", classes);
    }
  }
  simd().rows(launch);
}

}  // namespace reel::detail::host
