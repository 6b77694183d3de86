// Between tensors of any shape and Eigen's vectors.
#pragma once

#include <reel/ops.h>

#include <Eigen/Core>

namespace reel::detail {

using Eigen::MatrixXd;
using Eigen::VectorXd;

inline VectorXd on_host(const Tensor& x) {
  VectorXd values(x.numel());
  x.copy_to(std::span(values.data(), static_cast<size_t>(values.size())));
  return values;
}

/// In the shape, the dtype and on the device of x.
inline Tensor like(const Tensor& x, const VectorXd& values) {
  return tensor(std::span(values.data(), static_cast<size_t>(values.size())), x.shape())
      .to(x.dtype())
      .to(x.device());
}

/// Of the symmetric matrix with that lower triangle, by the library's one copy of that code.
struct Eigensystem {
  explicit Eigensystem(const MatrixXd& a) {
    const MatrixXd whole = a.selfadjointView<Eigen::Lower>();
    const Eigh parts =
        eigh(tensor(std::span(whole.data(), static_cast<size_t>(a.size())), {a.cols(), a.rows()}));
    values = on_host(parts.values);
    vectors = on_host(transpose(parts.vectors)).reshaped(a.rows(), a.cols());
  }

  VectorXd values;  // ascending
  MatrixXd vectors;
};

/// The same on each call, and from 0.5 to 1 in size, with either sign. It leaves the generator
/// alone.
VectorXd random_signs(Eigen::Index count, uint64_t seed);

}  // namespace reel::detail
