// Derivatives of the z with F(z, p) = 0, by the implicit function theorem: dz = -inverse(F_z) F_p
// dp.
#pragma once

#include <reel/functional.h>
#include <reel/internal/procedures.h>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// F, in a form that needs the user's function no more. Its operands are z, and then p.
struct Residual {
  [[nodiscard]] Tensors operands_at(const Tensor& z) const { return joined({z}, captured); }

  Identity identity;
  ListCondition f;   // gives the shape of z
  Tensors captured;  // p, on the tape
};

/// Records `f`, which keeps the shape and the dtype, on an example. It gives nothing if `f` has an
/// effect, or does something that a recording would miss.
std::optional<Residual> recorded_residual(const char* op, const Function& f, const Tensor& example);

/// From the tape between a root z and y = F(z). It holds at that point alone, where it has all
/// derivatives. Its p have tape entries and no values.
Residual residual_from_tape(const char* op, const Tensor& y, const Tensor& root);

/// The u with F_z u = b, or with the transpose of F_z, at those operands. All are off the tape.
using LinearSolver =
    std::function<Tensor(const Tensors& operands, const Tensor& b, bool is_transposed)>;

/// The product of F_z, or of its transpose, with u.
Tensor linearized(const ListCondition& f, const Tensors& operands, const Tensor& u,
                  bool is_transposed);

/// Puts the solution z on the tape of p, with derivatives of any order in both modes.
Tensor implicit_solution(const Residual& residual, LinearSolver solve, const Tensor& z);

}  // namespace reel::detail

REEL_INTERNAL_END
