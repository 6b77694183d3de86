// One number on the host at full precision, and its checked conversion to any C++ type.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/dtype.h>

#include <cstdint>
#include <limits>

REEL_API_BEGIN

namespace reel::detail {

[[noreturn]] void fail_unsigned(uint64_t value);

struct Scalar {
  Scalar() = default;
  template <Number T>
  Scalar(T value) {
    if constexpr (std::floating_point<T>) {
      dtype = f64;
      real = static_cast<double>(value);
    } else {
      if constexpr (std::is_unsigned_v<T> && sizeof(T) == 8) {
        if (value > uint64_t{std::numeric_limits<int64_t>::max()}) fail_unsigned(value);
      }
      dtype = std::same_as<T, bool> ? boolean : i64;
      integer = static_cast<int64_t>(value);
    }
  }

  template <Number T>
  [[nodiscard]] T as() const {
    return dtype == f64 ? static_cast<T>(real) : static_cast<T>(integer);
  }

  /// Whether T holds this value: exactly for integers, and without overflow for floats.
  template <Number T>
  [[nodiscard]] bool fits() const {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::floating_point<T>) {
      const auto size = dtype == f64 ? (real < 0 ? -real : real) : 0.0;
      return !(size > Limits::max()) || size == std::numeric_limits<double>::infinity();
    } else if (dtype == f64) {
      return real >= static_cast<double>(Limits::min()) &&
             real < static_cast<double>(Limits::max()) + 1 &&
             static_cast<double>(static_cast<T>(real)) == real;
    } else if (integer < 0) {
      return integer >= static_cast<int64_t>(Limits::min());
    } else {
      return static_cast<uint64_t>(integer) <= static_cast<uint64_t>(Limits::max());
    }
  }

  DType dtype = i64;  // boolean, i64 or f64
  union {
    int64_t integer = 0;
    double real;
  };
};

[[noreturn]] void fail_narrowing(const char* op, Scalar value, bool floating, size_t bytes);

template <Number T>
T narrow_to(const char* op, Scalar value) {
  if (!value.fits<T>()) fail_narrowing(op, value, std::floating_point<T>, sizeof(T));
  return value.as<T>();
}

/// Whether an array of T has the bytes of a tensor of `dtype_of<T>`.
template <Number T>
inline constexpr bool is_element_type =
    sizeof(T) == size_of(dtype_of<T>) && (std::is_signed_v<T> || sizeof(T) == 1);

}  // namespace reel::detail

REEL_API_END
