#include <reel/detail/pooled_list.h>
#include <reel/internal/apply.h>
#include <reel/internal/pending.h>
#include <reel/internal/vectors.h>
#include <reel/optim/directions.h>

#include <algorithm>
#include <cfloat>

#include "settings.h"

namespace reel::optim::direction {
namespace {

using namespace detail;

constexpr int64_t most_dense_variables = 20'000;

/// The last step and its gradient change, scaled to an inner product of 1. False unless they show
/// positive curvature, without which an update would not keep the estimate positive definite.
bool secant_pair(const Iterate& at, Tensor& move, Tensor& change) {
  if (!at.displacement.defined()) return false;
  const Tensor &s = at.displacement, &y = at.gradient_change;
  const auto [product, s_size, y_size] = read_together(inner(s, y), length_of(s), length_of(y));
  if (!(product > DBL_EPSILON * s_size * y_size) || std::isinf(product)) return false;
  move = divided(s, std::sqrt(product));
  change = divided(y, std::sqrt(product));
  return true;
}

bool are_alike(const Tensor& a, const Tensor& b) {
  const Layout &x = layout_of(a), &y = layout_of("LBFGS", b);
  return x.dtype == y.dtype && x.device == y.device && same_sizes(x, y);
}

/// Saved state follows the point to its dtype and device.
void follow(const char* op, Tensor& state, const Tensor& x, const Shape& shape) {
  require_shape(op, "the state", state, shape);
  state = state.to(x.device()).to(x.dtype());
}

/// Multiplies d by the inverse Hessian that the pairs imply. `elements_of` gives a tensor in the
/// form that d has, and `divide` divides d by a number.
void two_loop_recursion(const LbfgsMemory& pairs, auto& d, const auto& elements_of,
                        const auto& divide) {
  const auto& [moves, changes] = pairs;
  PooledList<decltype(inner(elements_of(moves[0]), d))> shares(moves.size());
  for (size_t k = moves.size(); k-- > 0;) {
    shares[k] = inner(elements_of(moves[k]), d);
    add_scaled(d, 0 - shares[k], elements_of(changes[k]));
  }
  divide(inner(changes.back(), changes.back()));
  for (size_t k = 0; k < moves.size(); ++k)
    add_scaled(d, shares[k] - inner(elements_of(changes[k]), d), elements_of(moves[k]));
}

/// With no tensor in between. Nothing else holds d. A `Count` that is known keeps d in registers.
template <class T, size_t Count = std::dynamic_extent>
void two_loop_on_arrays(const LbfgsMemory& pairs, const Tensor& d) {
  const std::span<T, Count> elements(layout_of(d).as<T>(), static_cast<size_t>(d.numel()));
  const auto run = [&](std::span<T, Count> way) {
    two_loop_recursion(
        pairs, way,
        [&](const Tensor& x) {
          return std::span<const T, Count>(layout_of(x).as<T>(), way.size());
        },
        [&](const LazyNumber& number) {
          const auto divisor = static_cast<T>(number.item());
          for (T& each : way) each /= divisor;
        });
  };
  if constexpr (Count == std::dynamic_extent) {
    if (elements.size() == 2) return two_loop_on_arrays<T, 2>(pairs, d);
    if (elements.size() == 3) return two_loop_on_arrays<T, 3>(pairs, d);
    run(elements);
  } else {
    std::array<T, Count> way;
    std::ranges::copy(elements, way.begin());
    run(way);
    std::ranges::copy(way, elements.begin());
  }
}

}  // namespace

Tensor Steepest::operator()(const Iterate& at) { return -at.gradient; }

Tensor ConjugateGradient::operator()(const Iterate& at) {
  const Tensor &g = at.gradient, &s = at.displacement, &y = at.gradient_change;
  reset();
  if (!s.defined()) return -g;
  const auto [sy, yy, gy, gs, gg] =
      read_together(inner(s, y), inner(y, y), inner(g, y), inner(g, s), inner(g, g));
  const double beta = sy > 0 ? std::max(gy / sy - yy / sy * (gs / sy), 0.0) : 0;
  internal.promising_step = (gs - sy) / (beta * gs - gg);
  return beta * s - g;
}

// H' = (I - s y') H (I - y s') + s s', for y's = 1.
Tensor BFGS::operator()(const Iterate& at) {
  auto& [inverse] = internal;
  const int64_t n = at.x.numel();
  if (n > most_dense_variables)
    fail("BFGS", n, " variables are too many for a dense matrix; use LBFGS");
  if (inverse.defined()) follow("BFGS", inverse, at.x, {n, n});
  if (Tensor s, y; secant_pair(at, s, y)) {
    s = flatten(s);
    y = flatten(y);
    if (!inverse.defined()) inverse = eye(n, s.dtype(), s.device()) / dot(y, y);
    const Tensor hy = matmul(inverse, y), half = (1 + dot(y, hy)) / 2 * s - hy;
    inverse += matmul(stack({s, half}, 1), stack({half, s}));
  }
  if (!inverse.defined()) return -at.gradient;
  return reshape(-matmul(inverse, flatten(at.gradient)), at.x.shape());
}

StateDict BFGS::state_dict() const {
  return internal.inverse.defined() ? StateDict{{"inverse", internal.inverse}} : StateDict{};
}

void BFGS::load_state_dict(const StateDict& state) {
  internal.inverse = state.empty() ? Tensor() : entry_named(state, "inverse");
}

Tensor LBFGS::operator()(const Iterate& at) {
  auto& [moves, changes] = internal;
  if (history < 1) fail("LBFGS", "needs a history of at least 1, got ", history);
  // Once d is plain, only the order of a pair's elements can keep that from being so too.
  const auto is_in_order = [&](const Tensor& x) {
    return layout_of(x).contiguous && !x.requires_grad() && !is_pending(layout_of(x));
  };
  bool are_in_order = true;
  for (Tensors* kept : {&moves, &changes}) {
    for (Tensor& each : *kept) {
      if (!are_alike(each, at.x)) follow("LBFGS", each, at.x, at.x.shape());
      are_in_order = are_in_order && is_in_order(each);
    }
  }
  if (Tensor s, y; secant_pair(at, s, y)) {
    are_in_order = are_in_order && is_in_order(s) && is_in_order(y);
    moves.push_back(std::move(s));
    changes.push_back(std::move(y));
  }
  for (Tensors* kept : {&moves, &changes}) {
    kept->erase(kept->begin(), kept->end() - std::min<ptrdiff_t>(history, std::ssize(*kept)));
  }
  Tensor d = divided(at.gradient, -1);
  if (moves.empty()) return d;
  if (are_in_order && is_plain_array(d) && are_alike(d, moves.back()) &&
      are_alike(d, changes.back()) && are_alike(d, at.x)) {
    d.dtype() == f32 ? two_loop_on_arrays<float>(internal, d)
                     : two_loop_on_arrays<double>(internal, d);
  } else {  // on a GPU, where its numbers then stay
    two_loop_recursion(internal, d, std::identity(),
                       [&](const LazyNumber& number) { d /= number.as_tensor().to(d.dtype()); });
  }
  return d;
}

StateDict LBFGS::state_dict() const {
  const auto& [moves, changes] = internal;
  StateDict state;
  for (size_t k = 0; k < moves.size(); ++k) {
    state.emplace(join("move.", k), moves[k]);
    state.emplace(join("change.", k), changes[k]);
  }
  return state;
}

void LBFGS::load_state_dict(const StateDict& state) {
  LbfgsMemory loaded;
  for (size_t k = 0; 2 * k < state.size(); ++k) {
    loaded.moves.push_back(entry_named(state, join("move.", k)));
    loaded.changes.push_back(entry_named(state, join("change.", k)));
  }
  internal = std::move(loaded);
}

Tensor NewtonCG::operator()(const Iterate& at) {
  // It solves for a gradient of length 1, so that no product leaves the range of f32.
  const double size = vector_norm(at.gradient).item();
  const double before =
      at.displacement.defined() ? vector_norm(at.gradient - at.gradient_change).item() : size;
  const double tolerance =
      std::min(0.1, 0.9 * std::pow(size / before, 2));  // Eisenstat and Walker (1996)
  Tensor residual = -at.gradient / size, way = residual, solution = zeros_like(way);
  double squares = 1;
  bool& has_scale = internal.has_scale = false;
  for (int64_t k = 0; k < std::min<int64_t>(max_products, 2 * way.numel()); ++k) {
    const Tensor product = at.hvp(way);
    const double curvature = inner(way, product).item();
    if (!(std::abs(curvature) > 0) || std::isinf(curvature)) break;
    has_scale = true;
    solution += squares / std::abs(curvature) * way;
    if (curvature < 0) break;
    residual -= squares / curvature * product;
    const double last = std::exchange(squares, inner(residual, residual).item());
    if (std::sqrt(squares) <= std::max(tolerance, 1e-7)) break;
    way = residual + squares / last * way;
  }
  return has_scale ? solution * size : -at.gradient;
}

}  // namespace reel::optim::direction
