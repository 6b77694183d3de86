#include "cpu/lapack.h"

#include <reel/internal/scratch.h>
#include <reel/internal/system.h>

#include <cfloat>
#include <cmath>

#include "core/lifetime.h"
#include "core/process_lock.h"
#include "cpu/conditioning.h"
#include "cpu/simd/table.h"

namespace reel::detail::host {
namespace {

struct Lapack;  // which owns a mutex

/// Fortran takes each argument by its address.
template <class A>
auto by_address(const A& argument) {
  if constexpr (std::is_pointer_v<A>) {
    return static_cast<const void*>(argument);
  } else {
    return static_cast<const void*>(&argument);
  }
}

/// Calls the routine of that name for T, whose last argument is its status. The lengths of its
/// options, which are single letters, follow that.
template <class T>
bool call_lapack(const char* name, const auto&... arguments) {
  const std::string symbol = (sizeof(T) == 4 ? "s" : "d") + std::string(name) + "_";
  void* const address = system::symbol_of_lapack(symbol.c_str());
  if (!address) return false;
  int status = 0;
  // A LAPACK that starts no threads of its own also has no locks around its buffers.
  const std::lock_guard lock(process_mutex<Lapack>());
  reinterpret_cast<void (*)(decltype(by_address(arguments))..., int*, size_t, size_t)>(address)(
      by_address(arguments)..., &status, 1, 1);
  return status == 0;
}

/// Calls `routine(work, length)` to ask how much work space it wants, and then with that.
template <class T>
bool with_work_space(const auto& routine) {
  T wanted = 0;
  if (!routine(&wanted, -1) || !(wanted < 1e9)) return false;
  const int length = static_cast<int>(wanted * 1.001) + 1;  // f32 may have rounded it down
  return routine(Scratch<T>(length).data(), length);
}

template <class T>
bool lapack_eigh(const T* a, int64_t n, double epsilon, T* result) {
  const auto size = static_cast<int>(n);
  const int integer_count = 5 * size + 3;
  const Scratch<T> vectors(n * n);
  const Scratch<int> integers(integer_count);
  std::copy_n(a, n * n, vectors.data());
  if (const auto gap = symmetrize(vectors.data(), n, n, epsilon)) refuse_asymmetry("eigh", *gap);
  if (!with_work_space<T>([&](T* work, int length) {
        return call_lapack<T>("syevd", 'V', 'L', size, vectors.data(), size, result + n * n, work,
                              length, integers.data(), integer_count);
      }))
    return false;
  real_loops<T>(simd()).transpose(result, n, vectors.data(), n, n, n);
  return true;
}

// LAPACK is faster on tall matrices, and a wide row-major one is such a one to it.
template <class T>
bool lapack_svd(const T* a, int64_t m, int64_t n, T* result) {
  const auto transpose = real_loops<T>(simd()).transpose;
  const int64_t k = std::min(m, n), tall = std::max(m, n);
  const auto rows = static_cast<int>(tall), columns = static_cast<int>(k);
  const Scratch<T> matrix(m * n), left(m * n);
  const Scratch<int> integers(8 * k);
  m > n ? transpose(matrix.data(), m, a, n, m, n) : void(std::copy_n(a, m * n, matrix.data()));
  T *const of_left = m > n ? result : result + m * k, *const of_right =
                                                          m > n ? result + m * k : result;
  if (!with_work_space<T>([&](T* work, int length) {
        return call_lapack<T>("gesdd", 'S', rows, columns, matrix.data(), rows,
                              result + (m + n) * k, left.data(), rows, of_right, columns, work,
                              length, integers.data());
      }))
    return false;
  transpose(of_left, k, left.data(), tall, k, tall);
  return true;
}

template <class T>
bool lapack_qr(const T* a, int64_t m, int64_t n, T* result) {
  const auto transpose = real_loops<T>(simd()).transpose;
  const int64_t k = std::min(m, n);
  const auto rows = static_cast<int>(m), columns = static_cast<int>(n), rank = static_cast<int>(k);
  const Scratch<T> matrix(m * n), factors(k);
  transpose(matrix.data(), m, a, n, m, n);
  if (!with_work_space<T>([&](T* work, int length) {
        return call_lapack<T>("geqrf", rows, columns, matrix.data(), rows, factors.data(), work,
                              length);
      }))
    return false;
  for (int64_t j = 0; j < n; ++j) {
    T* const column = result + (m + j) * k;
    std::fill(std::copy_n(&matrix[j * m], std::min(j + 1, k), column), column + k, T(0));
  }
  if (!with_work_space<T>([&](T* work, int length) {
        return call_lapack<T>("orgqr", rows, rank, rank, matrix.data(), rows, factors.data(), work,
                              length);
      }))
    return false;
  transpose(result, k, matrix.data(), m, k, m);
  // A reflection overflows where a column's length nearly does.
  return std::isfinite(real_loops<T>(simd()).largest_size(result, (m + n) * k));
}

/// Whether f32 has told each value from 0 and from the next one. Where it has not, its errors would
/// pass for values, and for gaps that derivatives divide by. `vectors` is [n, k], and the k ordered
/// values follow it.
bool are_resolved(const float* a, int64_t m, int64_t n, const float* vectors) {
  const int64_t k = std::min(m, n);
  const float* const values = vectors + n * k;
  const float unit = FLT_EPSILON * std::max(std::abs(values[0]), std::abs(values[k - 1]));
  // |a v| / |v| in f64 has only the square of the error of v, unless another value is as close.
  const auto refined = [&, column = Scratch<float>(n)](int64_t j) {
    const auto inner = simd().floats.inner_product;
    for (int64_t i = 0; i < n; ++i) column[i] = vectors[i * k + j];
    double squares = 0;
    for (int64_t i = 0; i < m; ++i) squares += std::pow(inner(a + i * n, column.data(), n), 2);
    return std::sqrt(squares / inner(column.data(), column.data(), n));
  };
  for (int64_t j = 0; j < k; ++j) {
    if (std::abs(values[j]) <= 16 * unit) return false;
    const bool is_close = j > 0 && std::abs(values[j] - values[j - 1]) <= 32 * unit;
    if (is_close && std::abs(refined(j) - refined(j - 1)) <= 2 * unit) return false;
  }
  return true;
}

}  // namespace

template <class T>
bool decompose_by_lapack(Prim prim, const T* a, int64_t m, int64_t n, T* result) {
  // Below these sizes its calls cost more than they gain. It counts its work space in 32 bits.
  const int64_t k = std::min(m, n), least = prim == Prim::qr ? 24 : prim == Prim::eigh ? 16 : 8;
  if ((prim != Prim::eigh && prim != Prim::svd && prim != Prim::qr) || k < least ||
      m * n > 1 << 27 || !system::symbol_of_lapack("dgesdd_") ||
      !std::isfinite(real_loops<T>(simd()).largest_size(a, m * n)))
    return false;
  if (prim == Prim::qr) return lapack_qr(a, m, n, result);
  const auto decompose = [&](const auto* from, auto* to) {
    return prim == Prim::svd ? lapack_svd(from, m, n, to)
                             : lapack_eigh(from, n, std::numeric_limits<T>::epsilon(), to);
  };
  if (!decompose(a, result)) return false;
  if constexpr (sizeof(T) == 4) {
    const int64_t count = (m + (prim == Prim::svd ? n : 0) + 1) * k;
    if (are_resolved(a, m, n, result + count - k - n * k)) return true;
    const Scratch<double> wide(m * n), factors(count);
    std::copy_n(a, m * n, wide.data());
    if (!decompose(wide.data(), factors.data())) return false;
    std::copy_n(factors.data(), count, result);
  }
  return true;
}
template bool decompose_by_lapack(Prim prim, const float* a, int64_t m, int64_t n, float* result);
template bool decompose_by_lapack(Prim prim, const double* a, int64_t m, int64_t n, double* result);

}  // namespace reel::detail::host
