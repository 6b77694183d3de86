// The rules that say where to look next. They use only what a user's own rule could use.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/optim/line.h>
#include <reel/state_dict.h>

REEL_API_BEGIN

namespace reel::detail {

// What the built-in directions remember. They stay aggregates, so this cannot be private.
struct ConjugateMemory {
  double promising_step = 0;
};
struct BfgsMemory {
  Tensor inverse;  // [n, n]
};
struct LbfgsMemory {
  Tensors moves, changes;  // oldest first; each pair has an inner product of 1
};
struct NewtonMemory {
  bool has_scale = false;
};

}  // namespace reel::detail

namespace reel::optim {

/// An accepted point. With bounds, the elements held at a bound are 0 in each gradient and product.
struct Iterate {
  int index = 0;                ///< the number of steps so far
  int evaluations = 0;          ///< of the objective so far
  Tensor x = {};                ///< the point
  Tensor gradient = {};         ///< there
  Tensor displacement = {};     ///< over the last step; undefined at first and after a reset
  Tensor gradient_change = {};  ///< over the same step, on one closure
  double value = 0;             ///< of the objective
  double step = 0;              ///< the step that led here
  Function hvp = {};            ///< the Hessian there, times a vector
};

/// A direction sees each accepted point once and returns where to look next, in the shape of x.
template <class D>
concept DirectionRule = std::is_invocable_r_v<Tensor, D&, const Iterate&>;

namespace direction {

/// Minus the gradient.
struct Steepest {
  /// The next direction.
  Tensor operator()(const Iterate& at);
  /// Armijo, with interpolation.
  static Armijo default_search() { return {.interpolate = true}; }
};

/// Nonlinear conjugate gradients with the formula of Dai and Kou (2013), which always descends.
struct ConjugateGradient {
  /// The next direction.
  Tensor operator()(const Iterate& at);
  /// The step that promises the same decrease as the last one.
  [[nodiscard]] double first_step() const { return internal.promising_step; }
  /// Forgets the last step.
  void reset() { internal = {}; }
  /// A more exact search, which conjugacy needs.
  static StrongWolfe default_search() { return {.c2 = 0.1}; }

  static constexpr bool takes_any_units = true;  ///< `minimize` may rescale the variables for it
  detail::ConjugateMemory internal = {};         ///< no part of the API
};

/// Keeps a dense estimate of the inverse Hessian: for up to a few thousand variables.
struct BFGS {
  /// The next direction.
  Tensor operator()(const Iterate& at);
  /// 1, once there is an estimate.
  [[nodiscard]] double first_step() const { return internal.inverse.defined() ? 1 : 0; }
  /// Forgets the estimate.
  void reset() { internal = {}; }
  /// The estimate.
  [[nodiscard]] StateDict state_dict() const;
  /// Restores it.
  void load_state_dict(const StateDict& state);

  static constexpr bool takes_any_units = true;  ///< `minimize` may rescale the variables for it
  detail::BfgsMemory internal = {};              ///< no part of the API
};

/// BFGS from the last few steps alone (Nocedal 1980), in time and memory linear in the variables.
struct LBFGS {
  int history = 10;  ///< the steps that it remembers

  /// The next direction.
  Tensor operator()(const Iterate& at);
  /// 1, once it remembers a step.
  [[nodiscard]] double first_step() const { return internal.moves.empty() ? 0 : 1; }
  /// Forgets all steps.
  void reset() { internal = {}; }
  /// The remembered steps.
  [[nodiscard]] StateDict state_dict() const;
  /// Restores them.
  void load_state_dict(const StateDict& state);

  static constexpr bool takes_any_units = true;  ///< `minimize` may rescale the variables for it
  detail::LbfgsMemory internal = {};             ///< no part of the API
};

/// Solves Newton's equation roughly, by conjugate gradients on Hessian-vector products, and stops
/// at negative curvature: Nocedal and Wright (2006), algorithm 7.1.
struct NewtonCG {
  int max_products = 250;  ///< for one direction

  /// The next direction.
  Tensor operator()(const Iterate& at);
  /// 1, unless the Hessian gave no scale.
  [[nodiscard]] double first_step() const { return internal.has_scale ? 1 : 0; }

  static constexpr bool takes_any_units = true;  ///< `minimize` may rescale the variables for it
  detail::NewtonMemory internal = {};            ///< no part of the API
};

}  // namespace direction
}  // namespace reel::optim

REEL_API_END
