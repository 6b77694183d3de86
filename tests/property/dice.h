// Random choices that are the same on every platform, and that leave reel's own generator alone.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>

namespace reel::property {

/// SplitMix64.
struct Dice {
  uint64_t next() {
    uint64_t z = state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }
  /// From 0 to n - 1, or 0 if there is no such number.
  int below(int64_t n) { return n <= 0 ? 0 : static_cast<int>(next() % static_cast<uint64_t>(n)); }
  /// Both ends are included.
  int from(int64_t low, int64_t high) { return static_cast<int>(low) + below(high - low + 1); }
  bool chance(int percent) { return below(100) < percent; }
  /// Between -1 and 1.
  double signed_unit() { return static_cast<double>(next() >> 11) * 0x1p-52 - 1; }
  template <class T>
  T of(std::initializer_list<T> list) {
    return list.begin()[below(std::ssize(list))];
  }

  uint64_t state;
};

}  // namespace reel::property
