// The elementwise functions on plain numbers, for the host and for CUDA.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kernels/launch.h"

#define REEL_FN REEL_HD inline
namespace reel::detail::special {
#include "kernels/special.inc"
}

namespace reel::detail::scalar_math {
#include "kernels/functions.inc"
}
#undef REEL_FN

namespace reel::detail {

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

/// Whether the elementwise primitive has a kernel for elements of type T.
template <Prim P, class T>
inline constexpr bool takes_type =
    about(P).signature != (std::is_integral_v<T> ? Signature::real : Signature::integer);

/// The types of a primitive's first input and of its result, when its last input has type T.
template <Prim P, class T>
using FirstOf = std::conditional_t<about(P).signature == Signature::selection, uint8_t, T>;
template <Prim P, class T>
using ResultOf = std::conditional_t<about(P).signature == Signature::comparison, uint8_t, T>;

}  // namespace reel::detail
