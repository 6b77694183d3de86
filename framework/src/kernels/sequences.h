// Kernels that compute each output from its index alone, the same on every device. `run(count, f)`
// calls f for each index, in any order.
#pragma once

#include "kernels/scalar_functions.h"

namespace reel::detail {

struct Iota {
  int64_t* out;
  REEL_HD void operator()(int64_t i) const { out[i] = i; }
};

/// Philox 4x32-10: Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
struct Philox {
  uint32_t words[4];

  Philox() = default;
  REEL_HD Philox(uint64_t key, uint64_t low, uint64_t high)
      : words{uint32_t(low), uint32_t(low >> 32), uint32_t(high), uint32_t(high >> 32)} {
    auto key0 = uint32_t(key), key1 = uint32_t(key >> 32);
    for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9U, key1 += 0xBB67AE85U) {
      const uint64_t a = uint64_t{0xD2511F53U} * words[0], b = uint64_t{0xCD9E8D57U} * words[2];
      words[0] = uint32_t(b >> 32) ^ words[1] ^ key0;
      words[1] = uint32_t(b);
      words[2] = uint32_t(a >> 32) ^ words[3] ^ key1;
      words[3] = uint32_t(a);
    }
  }

  [[nodiscard]] REEL_HD uint64_t wide(int k) const {
    return uint64_t{words[2 * k]} << 32 | words[2 * k + 1];
  }
};

/// Index i fills the 16 bytes of block i: the counter is the block and the number of the draw.
template <class T>
struct RandomBlocks {
  static constexpr int width = 16 / sizeof(T);

  T* out;
  int64_t count;
  uint64_t seed, draw;
  const uint64_t* state;  // in their stead, where a graph must not freeze them
  RandomAttrs::Kind kind;
  int64_t low;
  uint64_t span;

  /// No block reaches 2^56, which leaves the top byte of its counter to number the attempts.
  [[nodiscard]] REEL_HD Philox bits_of(int64_t block, uint64_t attempt = 0) const {
    return {state ? state[0] : seed, static_cast<uint64_t>(block) | attempt << 56,
            state ? state[1] : draw};
  }

  /// A uniform integer below `span`. Bits that fall into the last, incomplete run of `span` values
  /// would favour the small ones, so they are drawn again.
  [[nodiscard]] REEL_HD uint64_t below_span(uint64_t bits, int64_t block, int k) const {
    if (span == 0) return bits;
    for (uint64_t attempt = 1; bits - bits % span > 0 - span; ++attempt) {
      bits = bits_of(block, attempt).wide(k);
    }
    return bits % span;
  }

  REEL_HD void operator()(int64_t block) const { fill(block, bits_of(block)); }

  REEL_HD void fill(int64_t block, const Philox& bits) const {
    T values[width];
    for (int k = 0; k < width; ++k) {
      if constexpr (std::is_integral_v<T>) {
        values[k] = T(static_cast<uint64_t>(low) + below_span(bits.wide(k), block, k));
      } else if constexpr (width == 4) {
        values[k] = T(bits.words[k] >> 8) * T(0x1p-24);
      } else {
        values[k] = T(bits.wide(k) >> 11) * T(0x1p-53);
      }
    }
    if constexpr (!std::is_integral_v<T>) {
      // Box and Muller (1958).
      for (int k = 0; kind == RandomAttrs::Kind::normal && k < width; k += 2) {
        const T radius = std::sqrt(-2 * std::log(1 - values[k]));
        const T angle = T(6.28318530717958647693) * values[k + 1];
        values[k] = radius * std::cos(angle);
        values[k + 1] = radius * std::sin(angle);
      }
    }
    for (int k = 0; k < width && block * width + k < count; ++k) out[block * width + k] = values[k];
  }
};

void run_random(const Launch& launch, auto run) {
  const auto fill = [&]<class T>(T) {
    const auto& attrs = launch.attrs<RandomAttrs>();
    const Layout& state = launch.in(0);
    const int64_t count = launch.out().numel;
    const uint64_t* words = state.as<uint64_t>();
    const bool is_here = state.device < 0;
    run(ceil_div(count, RandomBlocks<T>::width),
        RandomBlocks<T>{launch.out().as<T>(), count, is_here ? words[0] : 0,
                        is_here ? words[state.strides[0]] : 0, is_here ? nullptr : words,
                        attrs.kind, attrs.low, attrs.span});
  };
  is_floating(launch.out().dtype) ? with_real(launch.out().dtype, fill) : fill(int64_t{});
}

/// The first index in [begin, end) at which `holds`, true for a prefix, is false.
template <class F>
REEL_HD int64_t partition_point(int64_t begin, int64_t end, F holds) {
  while (begin < end) {
    const int64_t middle = begin + (end - begin) / 2;
    if (holds(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

/// The order of a sort, in which NaN is the greatest.
template <class T>
REEL_HD bool sorts_before(T a, T b, bool descending) {
  return descending ? b < a || (a != a && b == b) : a < b || (b != b && a == a);
}

template <class T>
struct SearchSorted {
  const T* sorted;
  const T* values;
  int64_t* out;
  int64_t sorted_length, values_length;
  bool counts_equal;

  REEL_HD void operator()(int64_t i) const {
    const T* row = sorted + i / values_length * sorted_length;
    const T value = values[i];
    out[i] = partition_point(0, sorted_length, [&](int64_t j) {
      return counts_equal ? !sorts_before(value, row[j], false)
                          : sorts_before(row[j], value, false);
    });
  }
};

void run_searchsorted(const Launch& launch, auto run) {
  with_type(launch.in(0).dtype, [&]<class T>(T) {
    run(launch.out().numel,
        SearchSorted<T>{launch.in(0).as<T>(), launch.in(1).as<T>(), launch.out().as<int64_t>(),
                        row_length(launch.in(0)), row_length(launch.in(1)),
                        launch.attrs<SearchAttrs>().counts_equal});
  });
}

}  // namespace reel::detail
