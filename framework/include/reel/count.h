// The type of a parameter that counts something, such as the features of a layer.
#pragma once

#include <reel/detail/fail.h>
#include <reel/detail/visibility.h>

REEL_API_BEGIN

namespace reel {

/// Takes an integer, or a float that is a whole number, such as 1e3. C++ would silently drop the
/// fraction of 0.1, where the function that is given a Count throws.
class Count {
 public:
  /// From any number. It is checked where it is used, so that the error can name the op.
  template <class T>
    requires Number<T> || std::is_enum_v<T>
  constexpr Count(T number) : given_(static_cast<double>(number)) {
    if constexpr (std::floating_point<T>) {
      const bool fits = number > -0x1p63 && number < 0x1p63;
      value_ = fits ? static_cast<int64_t>(number) : 0;
      is_whole_ = static_cast<T>(value_) == number;
    } else {
      value_ = static_cast<int64_t>(number);
    }
  }
  /// From an object that converts to a number, such as a value from a file of settings.
  template <detail::NumberObject T>
  constexpr Count(const T& number) : Count(static_cast<double>(number)) {}

  /// Returns the number, or throws an Error for the parameter `name` of `op` if it is not whole.
  [[nodiscard]] int64_t checked(const char* op, const char* name) const {
    if (!is_whole_)
      detail::fail(op, name, " must be a whole number, got ", given_,
                   "; round it if it is a count");
    return value_;
  }
  /// The number, once it has been checked.
  [[nodiscard]] constexpr int64_t value() const { return value_; }

 private:
  double given_;
  int64_t value_ = 0;
  bool is_whole_ = true;
};

}  // namespace reel

REEL_API_END
