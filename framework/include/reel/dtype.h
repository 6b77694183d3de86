// Element types, and the C++ types that map to them.
#pragma once

#include <reel/detail/visibility.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <type_traits>

REEL_API_BEGIN

namespace reel {

/// The type of a tensor's elements. Mixing two of them gives the later one.
enum class DType : uint8_t { boolean, u8, i32, i64, f32, f64 };
inline constexpr DType boolean = DType::boolean;  ///< true or false, one byte each
inline constexpr DType u8 = DType::u8;            ///< unsigned 8-bit integers
inline constexpr DType i32 = DType::i32;          ///< signed 32-bit integers
inline constexpr DType i64 = DType::i64;          ///< signed 64-bit integers
inline constexpr DType f32 = DType::f32;          ///< single precision
inline constexpr DType f64 = DType::f64;          ///< double precision

/// A dtype, or nothing to let it follow the C++ type of the data.
using MaybeDType = std::optional<DType>;

/// Any built-in arithmetic type, bool included.
template <class T>
concept Number = std::is_arithmetic_v<T>;
/// Any built-in integer type but bool.
template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

namespace detail {
/// What C++ would convert to an axis or a count, though its writer meant a bound, a temperature or
/// a switch. Deleted overloads take these.
template <class T>
concept FloatOrBool = Number<T> && !Integer<T>;
/// A class that converts to a number by itself, as a JSON value or an atomic does.
template <class T>
concept NumberObject = std::is_class_v<T> && std::is_convertible_v<const T&, double>;
}  // namespace detail

/// Whether `dtype` is f32 or f64, the two that take gradients.
[[nodiscard]] constexpr bool is_floating(DType dtype) { return dtype >= f32; }

/// Bytes per element.
[[nodiscard]] constexpr size_t size_of(DType dtype) {
  return dtype <= u8 ? 1 : dtype == i32 || dtype == f32 ? 4 : 8;
}

/// The smallest dtype that holds the values of the C++ type T.
template <Number T>
inline constexpr DType dtype_of = [] {
  if (std::same_as<T, bool>) return boolean;
  if (std::floating_point<T>) return sizeof(T) == 4 ? f32 : f64;
  if (std::is_unsigned_v<T>) return sizeof(T) == 1 ? u8 : sizeof(T) == 2 ? i32 : i64;
  return sizeof(T) <= 4 ? i32 : i64;
}();

/// Prints "bool", "u8", "i32", "i64", "f32" or "f64".
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace reel

REEL_API_END
