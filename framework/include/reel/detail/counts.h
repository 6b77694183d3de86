// For calls that take counts. C++ would silently drop the fraction of a float that stands in a
// count's place, so such a call has a second overload, which takes 1e3 and refuses 0.1.
#pragma once

#include <reel/detail/fail.h>

namespace reel::detail {

/// Numbers of which at least one is a float.
template <class... T>
concept AnyFloat = (Number<T> && ...) && (std::floating_point<T> || ...);

template <Number T>
int64_t whole_number(const char* op, const char* name, T value) {
  if constexpr (std::floating_point<T>) {
    const bool fits = value > -0x1p63 && value < 0x1p63;
    if (!fits || static_cast<T>(static_cast<int64_t>(value)) != value)
      fail(op, name, " must be a whole number, got ", value, "; round it if it is a count");
  }
  return static_cast<int64_t>(value);
}

}  // namespace reel::detail
