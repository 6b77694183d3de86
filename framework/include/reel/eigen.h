// To and from Eigen 3.4. Opt-in: the program finds Eigen's headers itself.
#pragma once

#include <reel/detail/fail.h>
#include <reel/detail/foreign.h>
#include <reel/factories.h>

#include <Eigen/Core>

namespace reel {

/// A CPU tensor with a copy of any dense expression. A type that is a vector at compile time gives
/// rank 1, and any other rank 2. The dtype follows the scalar type, as for `scalar`.
template <class Derived>
[[nodiscard]] Tensor from_eigen(const Eigen::DenseBase<Derived>& values) {
  using T = typename Derived::Scalar;
  using Element = std::conditional_t<std::same_as<T, bool>, bool, detail::Stored<T>>;
  static_assert(std::numeric_limits<T>::digits <= std::numeric_limits<Element>::digits,
                "no dtype holds this scalar type; cast the expression first");
  using Rows = Eigen::Matrix<Element, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const Shape shape =
      Derived::IsVectorAtCompileTime ? Shape{values.size()} : Shape{values.rows(), values.cols()};
  Tensor result = detail::uninitialized("from_eigen", shape, dtype_of<T>);
  Eigen::Map<Rows>(detail::exposed_layout("from_eigen", result).as<Element>(), values.rows(),
                   values.cols()) = values.derived().matrix().template cast<Element>();
  return result;
}

/// A rank-0 tensor, for the number that a reduction such as `m.sum()` gives.
[[nodiscard]] Tensor from_eigen(Number auto value) { return scalar(value); }

/// A read-only Eigen matrix over a tensor's own elements. It keeps them alive and unchanged: a
/// later write to the tensor goes to a copy.
template <Number T>
class EigenMap
    : public Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>,
                        Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>> {
  static_assert(detail::is_element_type<T>, "no dtype has this C++ type; use to_eigen");

 public:
  /// As `eigen_map`.
  explicit EigenMap(const Tensor& tensor) : EigenMap(mappable(tensor)) {}

 private:
  struct Elements {
    Tensor owner;
    Eigen::Index rows, columns, row_stride, column_stride;
    const T* first;
  };

  explicit EigenMap(Elements x)
      : EigenMap::Map(x.first, x.rows, x.columns, {x.row_stride, x.column_stride}),
        owner_(std::move(x.owner)) {}

  static Elements mappable(const Tensor& tensor) {
    const char* op = "eigen_map";
    const detail::Layout& x = detail::exposed_layout(op, tensor);
    if (x.rank > 2) detail::fail(op, "needs at most 2 axes, got shape ", tensor.shape());
    if (x.device >= 0 || x.dtype != dtype_of<T>) {
      detail::fail(op, "needs ", dtype_of<T>, " on the CPU, got ", x.dtype, " on ", tensor.device(),
                   "; to_eigen converts");
    }
    // Eigen::Ref takes a stride of 0 to mean the usual one, and would read other elements.
    for (int axis = 0; axis < x.rank; ++axis) {
      if (x.numel > 0 && x.sizes[axis] > 1 && x.strides[axis] == 0)
        return mappable(detail::packed_copy(op, tensor));
    }
    const auto along = [&](const int64_t* values, int axis) {
      return static_cast<Eigen::Index>(axis < x.rank ? values[axis] : 1);
    };
    return {tensor.detach(),     along(x.sizes, 0),   along(x.sizes, 1),
            along(x.strides, 0), along(x.strides, 1), x.as<const T>()};
  }

  Tensor owner_;
};

/// Views a CPU tensor of T's dtype, strided or not. Only a broadcast one is copied. Rank 1 is a
/// column, and rank 0 is 1 by 1, whose `value()` is the number.
template <Number T>
[[nodiscard]] EigenMap<T> eigen_map(const Tensor& tensor) {
  return EigenMap<T>(tensor);
}

/// A copy as an Eigen matrix, vector or array type, such as `Eigen::Vector3d`, from any dtype and
/// device. Elements convert as by `item`. Rank 1 is a column, unless the type is a row.
template <class Plain>
  requires std::derived_from<Plain, Eigen::PlainObjectBase<Plain>>
[[nodiscard]] Plain to_eigen(const Tensor& tensor) {
  const char* op = "to_eigen";
  const int rank = detail::exposed_layout(op, tensor).rank;
  if (rank > 2) detail::fail(op, "needs at most 2 axes, got shape ", tensor.shape());
  int64_t rows = rank > 0 ? tensor.size(0) : 1, columns = rank > 1 ? tensor.size(1) : 1;
  if (rank == 1 && Plain::RowsAtCompileTime == 1) std::swap(rows, columns);
  const auto fits = [](int64_t size, int fixed, int most) {
    return (fixed == Eigen::Dynamic || size == fixed) && (most == Eigen::Dynamic || size <= most);
  };
  if (!fits(rows, Plain::RowsAtCompileTime, Plain::MaxRowsAtCompileTime) ||
      !fits(columns, Plain::ColsAtCompileTime, Plain::MaxColsAtCompileTime)) {
    detail::fail(op, "shape ", tensor.shape(), " does not fit the fixed sizes of the Eigen type");
  }
  using T = typename Plain::Scalar;
  Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> values(rows, columns);
  detail::read_elements<T>(op, tensor, values.data(), static_cast<size_t>(values.size()));
  Plain result;
  result.resize(rows, columns);
  result.matrix() = values;
  return result;
}

/// A copy as a matrix of T with dynamic sizes. Rank 0 is 1 by 1, whose `value()` is the number.
template <Number T>
[[nodiscard]] Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic> to_eigen(const Tensor& tensor) {
  return to_eigen<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>>(tensor);
}

}  // namespace reel
