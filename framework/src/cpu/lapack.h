// LAPACK's decompositions, where the build has found one and it can be loaded.
#pragma once

#include <reel/internal/primitives.h>

namespace reel::detail::host {

/// For `eigh`, `svd` or `qr` of one row-major matrix: writes the stacked factors that attributes.h
/// describes. It returns false for any other primitive, for a matrix that is small or not finite,
/// and where there is no LAPACK or that has failed.
template <class T>
bool decompose_by_lapack(Prim prim, const T* a, int64_t m, int64_t n, T* result);

}  // namespace reel::detail::host
