// A solution is an op that gives its first operand back, and has derivatives in the others.
//
// Each derivative solves a linear system. That solution is such an op too, for the equations
// F_z(z, p) u - b = 0, and so there are derivatives of any order. No solver is ever taped.
#include <reel/detail/thread_state.h>
#include <reel/grad.h>
#include <reel/internal/implicit.h>
#include <reel/ops.h>

#include "nested/batched_graph.h"
#include "nested/procedure.h"

namespace reel::detail {
namespace {

ListFunction with_one_result(const ListCondition& f) {
  return [f](const Tensors& operands) { return Tensors{f(operands)}; };
}

class Solution final : public Procedure {
 public:
  Solution(Identity own, ListCondition residual, LinearSolver solve)
      : Procedure(std::move(own)), residual_(std::move(residual)), solve_(std::move(solve)) {}

  [[nodiscard]] bool is_identity() const override { return true; }
  [[nodiscard]] bool checks_values() const override { return false; }
  [[nodiscard]] Tensors evaluate(const Tensors& operands) const override {
    return {alias_of(operands[0])};
  }

  [[nodiscard]] Tensor of(const Tensors& operands) const {
    const bool is_taped = modes.taping && std::ranges::any_of(operands, &Tensor::requires_grad);
    return is_taped ? apply(operands)[0] : operands[0];
  }

  [[nodiscard]] Tensors pull_back(const Tensors& operands, const Tensors& gradients,
                                  const Dependence& needed) const override {
    const Tensors at = with_solution(operands);
    const Tensor u = solved(at, -gradients[0], true);
    return tape_of(with_one_result(residual_), at, needed).pull_back({u}, needed, false);
  }

  [[nodiscard]] Tensors push_forward(const Tensors& operands,
                                     const Tensors& tangents) const override {
    const Tensors at = with_solution(operands);
    const Tensor change =
        tape_of(with_one_result(residual_), at, which_defined(tangents)).push_forward(tangents)[0];
    return {change.defined() ? solved(at, -change, false) : Tensor()};
  }

 private:
  [[nodiscard]] Tensors with_solution(Tensors operands) const {
    operands[0] = of(operands);
    return operands;
  }

  [[nodiscard]] Tensor solved(const Tensors& at, const Tensor& b, bool is_transposed) const {
    Tensor u;
    {
      // A sample that has failed, and that nobody uses, must not spoil what all samples share.
      const NoGrad no_grad;
      u = where(any(b != 0), solve_(detached(at), b.detach(), is_transposed), 0).detach();
    }
    const size_t count = at.size();
    const auto residual = [f = residual_, count, is_transposed](const Tensors& operands) {
      return linearized(f, part_of(operands, 1, count), operands[0], is_transposed) -
             operands.back();
    };
    const auto solve = [inner = solve_, count, is_transposed](const Tensors& operands,
                                                              const Tensor& right, bool again) {
      return inner(part_of(operands, 1, count), right, again != is_transposed);
    };
    return std::make_shared<Solution>(identity.with({derivation::linearized, is_transposed}),
                                      residual, solve)
        ->of(joined(joined({u}, at), Tensors{b}));
  }

  // The equations of all samples are one system, whose solver takes them apart again.
  [[nodiscard]] Tensors on_batch(Tensors operands, const Dependence& given,
                                 const Chunk& chunk) const override {
    Dependence mapped = given;
    if (!mapped[0]) operands[0] = repeated(operands[0], chunk);
    mapped[0] = true;
    const auto residual = [f = batched(with_one_result(residual_), mapped, chunk)](
                              const Tensors& all) { return f(all)[0]; };
    mapped.push_back(true);
    const auto solve = [inner = solve_, mapped, chunk](const Tensors& all, const Tensor& b,
                                                       bool is_transposed) {
      const auto for_one = [&](const Tensors& one) {
        const Tensor u = inner(part_of(one, 0, all.size()), one.back(), is_transposed);
        return Tensors{where(any(one.back() != 0), u, 0)};
      };
      return batched(for_one, mapped, chunk)(joined(all, Tensors{b}))[0];
    };
    return {
        std::make_shared<Solution>(identity.with({derivation::batched}, mapped), residual, solve)
            ->of(operands)};
  }

  ListCondition residual_;
  LinearSolver solve_;
};

}  // namespace

Tensor linearized(const ListCondition& f, const Tensors& operands, const Tensor& u,
                  bool is_transposed) {
  Dependence live(operands.size());
  live[0] = true;
  const InnerTape tape = tape_of(with_one_result(f), operands, live);
  Tensors seeds(is_transposed ? 1 : operands.size());
  seeds[0] = u;
  const Tensor product =
      is_transposed ? tape.pull_back(seeds, live, false)[0] : tape.push_forward(seeds)[0];
  return product.defined() ? product : zeros_like(u);
}

Tensor implicit_solution(const Residual& residual, LinearSolver solve, const Tensor& z) {
  return std::make_shared<Solution>(residual.identity, residual.f, std::move(solve))
      ->of(residual.operands_at(z.detach()));
}

}  // namespace reel::detail
