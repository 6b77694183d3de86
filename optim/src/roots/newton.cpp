// Newton's method with backtracking on the length of the residual, as two `while_loop`s.
#include <reel/detail/thread_state.h>
#include <reel/internal/subtape.h>

#include <mutex>

#include "roots/root_problem.h"
#include "sparse/derivatives.h"
#include "sparse/factors.h"

namespace reel::optim {
namespace {

using namespace detail;

constexpr const char* root_name = "root";

Tensor solved_densely(const Tensor& matrix, const Tensor& b, bool is_transposed) {
  if (b.numel() == 1) return b / reshape(matrix, b.shape());
  return reshape(solve(is_transposed ? transpose(matrix) : matrix, flatten(b), {.check = false}),
                 b.shape());
}

/// For a few elements. It is made of tensor ops, and so takes a batch at once.
LinearSolver dense_solver(const ListCondition& f) {
  return [f](const Tensors& operands, const Tensor& b, bool is_transposed) {
    const auto of_x = [&](const Tensor& x) { return f(joined({x}, rest_of(operands, 1))); };
    return solved_densely(reshape(jacobian(of_x, operands[0]), {b.numel(), b.numel()}), b,
                          is_transposed);
  };
}

/// For many. It runs on the host, where it keeps the pattern and the ordering.
class LargeSolver {
 public:
  explicit LargeSolver(ListCondition f) : f_(std::move(f)) {}

  Tensor operator()(Tensors operands, const Tensor& b, bool is_transposed) {
    const Scoped taping(modes.taping, true);
    const Tensor x = operands[0] = fresh_root(operands[0]), y = f_(operands);
    const std::lock_guard lock(mutex_);
    if (const std::optional<SparseRows> sparse = derivatives_.sparse_jacobian(y, x))
      return like(b, factor_.solve(*sparse, on_host(b), is_transposed));
    require_room_for_dense(root_name, x.numel(), x.numel());
    return solved_densely(jacobian_columns(y, x), b, !is_transposed);
  }

 private:
  ListCondition f_;
  std::mutex mutex_;
  SparseDerivatives derivatives_;
  SquareFactor factor_;
};

LinearSolver host_solver(const Identity& identity, const std::shared_ptr<LargeSolver>& solver) {
  return [identity, solver](const Tensors& operands, const Tensor& b, bool is_transposed) {
    const auto on_host = [solver, is_transposed](const Tensors& all) {
      return Tensors{(*solver)(part_of(all, 0, all.size() - 1), all.back(), is_transposed)};
    };
    return call_host_function(identity.with({is_transposed}), on_host,
                              joined(operands, Tensors{b}))[0];
  };
}

class Newton {
 public:
  Newton(const Residual& residual, LinearSolver solve, const RootOptions& options)
      : residual_(residual), solve_(std::move(solve)), options_(options) {}

  [[nodiscard]] RootSearch search_from(const Tensor& x0) const {
    const Tensor first = f(x0), is_root = all(first == 0);
    const State start{x0,
                      first,
                      zeros_like(x0),
                      ~is_root & all(isfinite(first)),
                      is_root,
                      zeros({}, f64, x0.device()),
                      x0};
    const State last =
        State::of(repeat_while([](const Tensors& c) { return State::of(c).goes_on; },
                               [&](const Tensors& c) { return step(State::of(c)).list(); },
                               start.list(), options_.max_iterations));
    // A tiny step that does not help has met rounding, if the residual turns round far beyond it.
    // At a kink or a cusp, it does not.
    const Tensor is_stuck =
        ~last.goes_on & ~last.is_solved & is_tiny(last.move, last.x) & any(last.move != 0);
    const Tensor beyond = f(where(is_stuck, last.x - 1024 * last.move, last.x));
    const Tensor is_at_precision =
        is_stuck & ((sum(beyond * (last.r / amax(abs(last.r)))) < 0) |
                    all(abs(last.move) <= 4 * epsilon_of_root(x0) * abs(last.x)));
    return {where(is_at_precision, last.x - last.move, last.x), last.is_solved | is_at_precision,
            last.count};
  }

 private:
  struct State {
    static State of(const Tensors& c) { return {c[0], c[1], c[2], c[3], c[4], c[5], c[6]}; }
    [[nodiscard]] Tensors list() const { return {x, r, move, goes_on, is_solved, count, base}; }

    Tensor x, r, move, goes_on, is_solved, count;
    Tensor base;  // where the Jacobian is taken
  };

  [[nodiscard]] Tensor f(const Tensor& x) const {
    return residual_.f(residual_.operands_at(x)).detach();
  }

  /// Whether the full step would gain all digits that there are, but for rounding.
  [[nodiscard]] static Tensor is_tiny(const Tensor& move, const Tensor& x) {
    const double epsilon = epsilon_of_root(x);
    return all(abs(move) <= std::sqrt(epsilon) * abs(x) + 64 * epsilon * maximum(amax(abs(x)), 1));
  }

  [[nodiscard]] State step(const State& at) const {
    constexpr int64_t most_halvings = 30;
    const Tensor move = solve_(residual_.operands_at(at.base), at.r, false),
                 length = vector_norm(at.r);
    const Tensor is_finite = all(isfinite(move)), way = where(is_finite, move, 0);
    const Tensor may_shorten = is_finite & ~is_tiny(way, at.x);
    const auto falls = [&](const Tensors& c) {
      return vector_norm(c[1]) < where(may_shorten, 1 - 1e-4 * c[0], 0.5) * length;
    };
    // Near a singular Jacobian, no number of halvings would be enough.
    const Tensor longest = 100 * maximum(amax(abs(at.x)), 1) / amax(abs(way));
    const auto shorten = [&](const Tensors& c) {
      const Tensor share = minimum(c[0] / 2, longest);
      return Tensors{share, f(at.x - share * way)};
    };
    const Tensors trial = repeat_while([&](const Tensors& c) { return may_shorten & ~falls(c); },
                                       shorten, {ones_like(length), f(at.x - way)}, most_halvings);
    const Tensor is_good = falls(trial), x = where(is_good, at.x - trial[0] * way, at.x);
    const Tensor is_small = (trial[0] == 1) & all(abs(way) <= step_tolerance(x, options_));
    const Tensor is_solved = is_good & (is_small | all(trial[1] == 0));
    const Tensor r = where(is_good, trial[1], at.r);
    if (x.numel() < least_sparse_elements)
      return {x, r, move, is_good & ~is_solved, is_solved, at.count + 1, x};
    // A large Jacobian serves again for as long as it makes the residual fall fast.
    const Tensor is_fast = 30 * vector_norm(r) < length, is_old = any(at.base != at.x);
    const Tensor ends = is_solved & (is_fast | ~is_old);
    return {x, r, move, (is_good | is_old) & ~ends, ends, at.count + 1, where(is_fast, at.base, x)};
  }

  const Residual& residual_;
  LinearSolver solve_;
  const RootOptions& options_;
};

}  // namespace

Solution root(const Function& f, const Tensor& x0, RootOptions options) {
  const RootProblem problem(root_name, f, x0, options, false);
  std::shared_ptr<LargeSolver> large;
  const auto solver_for = [&](const Residual& residual) {
    if (x0.numel() < least_sparse_elements) return dense_solver(residual.f);
    if (!large || !residual.identity.is_recordable)
      large = std::make_shared<LargeSolver>(residual.f);
    return host_solver(residual.identity, large);
  };
  const auto search = [&](const Residual& residual) {
    return Newton(residual, solver_for(residual), options).search_from(x0.detach());
  };
  return problem.solve(search, solver_for);
}

}  // namespace reel::optim
