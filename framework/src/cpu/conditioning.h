// Tells whether a matrix is singular to within rounding, whatever the units of its rows and
// columns, and whether it is symmetric.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace reel::detail::host {

/// Replaces a vector x by inverse(a) x, or by the same for the transpose of a. Make it from
/// a `std::ref`, so that it does not allocate.
using InverseProduct = std::function<void(double* x, bool transposes)>;

/// Whether the condition number of diag(rows) a diag(columns), in the 1-norm, passes `limit`.
/// `norm` is that matrix's norm. It is an estimate from a few products with the inverse.
bool is_condition_above(double limit, int64_t n, const double* rows, const double* columns,
                        double norm, const InverseProduct& inverse);

/// Replaces each element of a square matrix by the mean of it and its mirror image. Gives the
/// widest gap between two such, if that passes the root of `epsilon` times the largest element.
template <class T>
std::optional<double> symmetrize(T* a, int64_t n, int64_t stride, double epsilon);
[[noreturn]] void refuse_asymmetry(const char* op, double gap);

}  // namespace reel::detail::host
