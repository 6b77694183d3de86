// Anderson's acceleration (Walker and Ni 2011), as a `while_loop`. With g(x) = f(x) - x, it moves
// by the mix of the last few steps that would leave the least g.
#include <reel/ops.h>

#include <cmath>

#include "roots/root_problem.h"

namespace reel::optim {
namespace {

using namespace detail;

class Anderson {
 public:
  Anderson(Function g, const RootOptions& options) : g_(std::move(g)), options_(options) {}

  [[nodiscard]] RootSearch search_from(const Tensor& x0) const {
    const int64_t memory = std::min<int64_t>(x0.numel(), 10);
    const Tensor first = flatten(g_(x0)), is_fixed = all(first == 0);
    const Tensor history = zeros({memory, x0.numel()}, x0.dtype(), x0.device());
    const State start{
        flatten(x0), first, history, history, ~is_fixed, is_fixed, zeros({}, f64, x0.device())};
    const auto goes_on = [](const Tensors& c) {
      const State at = State::of(c);
      return ~at.is_solved & isfinite(amax(abs(at.g)));
    };
    const State last = State::of(repeat_while(
        goes_on, [&](const Tensors& c) { return step(State::of(c), x0.shape()).list(); },
        start.list(), options_.max_iterations));
    return {reshape(last.x, x0.shape()), last.is_solved, last.count};
  }

 private:
  struct State {
    static State of(const Tensors& c) { return {c[0], c[1], c[2], c[3], c[4], c[5], c[6]}; }
    [[nodiscard]] Tensors list() const {
      return {x, g, g_changes, f_changes, is_plain, is_solved, count};
    }

    Tensor x, g;
    Tensor g_changes,
        f_changes;    // a row for each recent step, scaled so that the first have length 1
    Tensor is_plain;  // the next step is f's own, as after a mix that did not help
    Tensor is_solved, count;
  };

  [[nodiscard]] State step(const State& at, const Shape& shape) const {
    const double epsilon = epsilon_of_root(at.x);
    const int64_t memory = at.g_changes.size(0);
    const Tensor products = matmul(at.g_changes, transpose(at.g_changes)) +
                            64 * epsilon * eye(memory, at.x.dtype(), at.x.device());
    const Tensor mix = solve(products, matmul(at.g_changes, at.g), {.check = false});
    const Tensor move =
        at.g - matmul(where(at.is_plain | ~all(isfinite(mix)), 0, mix), at.f_changes);
    const Tensor x = at.x + move, g = flatten(g_(reshape(x, shape)));
    const Tensor helps = vector_norm(g) < vector_norm(at.g), is_taken = helps | at.is_plain;

    const Tensor change = g - at.g, length = vector_norm(change);
    const Tensor is_newest = arange(memory, f64, x.device()) == remainder(at.count, memory);
    const Tensor replaces = unsqueeze(is_newest & (length > 0) & isfinite(length), 1);
    // A plain step says little of the distance, as f may contract slowly.
    const Tensor is_small = all(maximum(abs(move), abs(g)) <= step_tolerance(x, options_));
    const Tensor is_rounding = amax(abs(at.g)) <= 16 * epsilon * amax(abs(at.x));
    return {where(is_taken, x, at.x),
            where(is_taken, g, at.g),
            where(replaces, change / length, at.g_changes),
            where(replaces, (move + change) / length, at.f_changes),
            ~is_taken,
            (is_small & ~at.is_plain) | (is_rounding & ~helps) | all(g == 0),
            at.count + 1};
  }

  Function g_;
  const RootOptions& options_;
};

/// The u with G u = b is the fixed point of u + G u - b, which contracts as f does.
LinearSolver iterating_solver(const ListCondition& g, const RootOptions& options) {
  return [g, options](const Tensors& operands, const Tensor& b, bool is_transposed) {
    const Tensor largest = amax(abs(b)), unit = where(largest > 0, largest, 1), right = b / unit;
    const auto excess = [&](const Tensor& u) {
      return linearized(g, operands, u, is_transposed) - right;
    };
    // A start that is already the solution tells nothing of how many iterations this takes.
    RootOptions own = options;
    own.max_iterations = std::max(options.max_iterations, RootOptions().max_iterations);
    const RootSearch found = Anderson(excess, own).search_from(-right);
    return where(found.converged, unit * found.x, NAN);
  };
}

}  // namespace

Solution fixed_point(const Function& f, const Tensor& x0, RootOptions options) {
  const auto search = [&](const Residual& residual) {
    const auto g = [&](const Tensor& x) { return residual.f(residual.operands_at(x)).detach(); };
    return Anderson(g, options).search_from(x0.detach());
  };
  return RootProblem("fixed_point", f, x0, options, true)
      .solve(search,
             [&](const Residual& residual) { return iterating_solver(residual.f, options); });
}

}  // namespace reel::optim
