// Sizes of a tensor, and sets of its axes.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/dtype.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <vector>

REEL_API_BEGIN

namespace reel {

/// The most axes that a tensor can have.
inline constexpr int max_rank = 8;

namespace detail {
[[noreturn]] void fail_rank(const char* op, size_t rank);
[[noreturn]] void fail_axis(const char* op, int64_t axis, int rank);
}  // namespace detail

/// Outermost axis first, as in NumPy. `{}` is rank 0; `{0}` is an empty vector.
class Shape {
 public:
  /// From sizes of any mix of integer types.
  Shape(Integer auto... sizes) { (push_back(static_cast<int64_t>(sizes)), ...); }
  /// From sizes gathered at run time. As a template it takes no braces, so `Shape({2, 3})` is a
  /// copy.
  template <std::convertible_to<std::vector<int64_t>> Sizes>
  Shape(const Sizes& sizes) {
    for (const int64_t size : static_cast<const std::vector<int64_t>&>(sizes)) push_back(size);
  }

  /// The rank.
  [[nodiscard]] size_t size() const { return static_cast<size_t>(rank_); }
  /// The size along `axis`; a negative axis counts from the end.
  [[nodiscard]] int64_t operator[](int axis) const { return sizes_[position(axis)]; }
  /// The first size, for iteration.
  [[nodiscard]] const int64_t* begin() const { return sizes_; }
  /// Past the last size.
  [[nodiscard]] const int64_t* end() const { return sizes_ + rank_; }
  /// Whether ranks and sizes are the same.
  bool operator==(const Shape&) const = default;

  /// Changes the size along `axis`.
  void set(int axis, int64_t size) { sizes_[position(axis)] = size; }
  /// Adds an innermost axis.
  void push_back(int64_t size) {
    if (rank_ == max_rank) detail::fail_rank("Shape", max_rank + 1);
    sizes_[rank_++] = size;
  }

 private:
  [[nodiscard]] int position(int axis) const {
    if (axis < -rank_ || axis >= rank_) detail::fail_axis("Shape", axis, rank_);
    return axis < 0 ? axis + rank_ : axis;
  }

  int64_t sizes_[max_rank] = {};
  int rank_ = 0;
};

/// Prints as [2, 3].
std::ostream& operator<<(std::ostream& out, const Shape& shape);

class Axes;
namespace detail {
/// Bit `a` is set for each axis `a` that `axes` names in a tensor of that rank.
uint32_t axis_mask(const char* op, const Axes& axes, int rank);
}  // namespace detail

/// The type of a parameter that names one axis. A negative one counts from the end. It takes any
/// integer, and no float or bool, so `softmax(x, 0.5)` does not compile.
class Axis {
 public:
  /// The first axis.
  constexpr Axis() = default;
  /// A number that is too large for an int stays out of range.
  template <class T>
    requires Integer<T> || std::is_enum_v<T>
  constexpr Axis(T axis)
      : value_(
            static_cast<int>(std::clamp<int64_t>(static_cast<int64_t>(axis), -INT_MAX, INT_MAX))) {}
  /// From an object that converts to a number, such as a value from a file of settings.
  template <detail::NumberObject T>
  constexpr Axis(const T& axis) : Axis(static_cast<int64_t>(axis)) {}
  /// An axis is an integer, not a temperature, a bound or a switch.
  Axis(detail::FloatOrBool auto axis) = delete;

  /// Its number.
  constexpr operator int() const { return value_; }

 private:
  int value_ = 0;
};

/// A set of axes: `1`, `{0, -1}`, `except(1)` or `all_axes`. `{}` is no axis, as in NumPy.
class Axes {
 public:
  /// From axes in any order; negative ones count from the end.
  constexpr Axes(Integer auto... axes) { (add(static_cast<int64_t>(axes)), ...); }
  /// From one axis.
  constexpr Axes(Axis axis) { add(axis); }
  /// From axes gathered at run time.
  Axes(const std::vector<int>& axes) {
    for (const int axis : axes) add(axis);
  }

 private:
  friend constexpr Axes except(const Axes& kept);
  friend uint32_t detail::axis_mask(const char* op, const Axes& axes, int rank);

  // One more than a tensor can have is enough to show the op a repeated or missing axis.
  constexpr void add(int64_t axis) {
    if (count_ <= max_rank) axes_[count_++] = axis;
  }

  int64_t axes_[max_rank + 1] = {};
  int count_ = 0;
  bool complement_ = false;
};

/// Every axis but those in `kept`.
[[nodiscard]] constexpr Axes except(const Axes& kept) {
  Axes rest = kept;
  rest.complement_ = !kept.complement_;
  return rest;
}

/// Every axis, whatever the rank.
inline constexpr Axes all_axes = except({});

}  // namespace reel

REEL_API_END
