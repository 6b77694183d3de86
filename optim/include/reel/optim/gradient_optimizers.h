// The standard optimizers, with PyTorch's formulas and defaults. But for Muon's, each update is one
// fused pass.
#pragma once

#include <reel/detail/update_attrs.h>
#include <reel/detail/visibility.h>
#include <reel/optim/optimizer.h>

#include <array>

REEL_API_BEGIN

namespace reel::detail {

/// An optimizer whose rule is the `update` primitive.
class FusedOptimizer : public optim::GradientOptimizer {
 protected:
  FusedOptimizer(const char* name, std::vector<Variable> parameters, double lr,
                 const UpdateAttrs& rule);
  void update(const Update& update) final;

 private:
  [[nodiscard]] bool updates_in_place() const final { return true; }

  UpdateAttrs rule_;
};

}  // namespace reel::detail

namespace reel::optim {

/// The settings of SGD.
struct SGDOptions {
  double lr = 1e-3;         ///< the learning rate
  double momentum = 0;      ///< the share of the velocity that is kept
  double dampening = 0;     ///< the share of the gradient that is left out of the velocity
  double weight_decay = 0;  ///< times the parameter, added to the gradient
  bool nesterov = false;    ///< look ahead; needs momentum and no dampening
};
/// Stochastic gradient descent.
struct SGD : detail::FusedOptimizer {
  /// Over those variables.
  explicit SGD(std::vector<Variable> parameters, SGDOptions options = {});
};

/// The settings of Adam.
struct AdamOptions {
  double lr = 1e-3;         ///< the learning rate
  double beta1 = 0.9;       ///< the share of the mean gradient that is kept
  double beta2 = 0.999;     ///< the share of the mean square that is kept
  double eps = 1e-8;        ///< added to the root mean square
  double weight_decay = 0;  ///< times the parameter, added to the gradient
  bool amsgrad = false;     ///< divide by the largest mean square so far
};
/// Kingma and Ba (2015).
struct Adam : detail::FusedOptimizer {
  /// Over those variables.
  explicit Adam(std::vector<Variable> parameters, AdamOptions options = {});
};

/// The settings of AdamW.
struct AdamWOptions {
  double lr = 1e-3;            ///< the learning rate
  double beta1 = 0.9;          ///< as for Adam
  double beta2 = 0.999;        ///< as for Adam
  double eps = 1e-8;           ///< as for Adam
  double weight_decay = 1e-2;  ///< each step shrinks the parameter by this times the rate
  bool amsgrad = false;        ///< as for Adam
};
/// Adam with decoupled weight decay: Loshchilov and Hutter (2019).
struct AdamW : detail::FusedOptimizer {
  /// Over those variables.
  explicit AdamW(std::vector<Variable> parameters, AdamWOptions options = {});
};

/// The settings of RMSprop.
struct RMSpropOptions {
  double lr = 1e-2;         ///< the learning rate
  double alpha = 0.99;      ///< the share of the mean square that is kept
  double eps = 1e-8;        ///< added to the root mean square
  double weight_decay = 0;  ///< times the parameter, added to the gradient
  double momentum = 0;      ///< the share of the last move that is kept
  bool centered = false;    ///< divide by the gradient's deviation
};
/// Divides the gradient by its running root mean square.
struct RMSprop : detail::FusedOptimizer {
  /// Over those variables.
  explicit RMSprop(std::vector<Variable> parameters, RMSpropOptions options = {});
};

/// The settings of Adagrad.
struct AdagradOptions {
  double lr = 1e-2;                      ///< the learning rate
  double lr_decay = 0;                   ///< step n has the rate lr / (1 + (n - 1) lr_decay)
  double weight_decay = 0;               ///< times the parameter, added to the gradient
  double initial_accumulator_value = 0;  ///< where the sum of squares starts
  double eps = 1e-10;                    ///< added to its root
};
/// Divides the gradient by the root of the sum of all its squares so far.
struct Adagrad : detail::FusedOptimizer {
  /// Over those variables.
  explicit Adagrad(std::vector<Variable> parameters, AdagradOptions options = {});
};

/// How Muon scales its rate for a matrix of m rows and n columns.
enum class MuonScaling {
  original,         ///< by sqrt(max(1, m / n))
  match_rms_adamw,  ///< by 0.2 sqrt(max(m, n)), so that AdamW's rate and decay serve
};
/// The settings of Muon.
struct MuonOptions {
  double lr = 1e-3;           ///< the learning rate
  double weight_decay = 0.1;  ///< as for AdamW
  double momentum = 0.95;     ///< the share of the mean gradient that is kept
  bool nesterov = true;       ///< look ahead
  std::array<double, 3> ns_coefficients = {3.4445, -4.775, 2.0315};  ///< of s, s^3 and s^5
  double eps = 1e-7;  ///< the least norm that an update is divided by
  int ns_steps = 5;   ///< of Newton and Schulz's iteration
  MuonScaling adjust_lr_fn = MuonScaling::original;  ///< of the rate
};
/// Momentum, with all singular values of the update brought near 1: Jordan et al. (2024). That is
/// done in the parameter's dtype, where PyTorch takes bfloat16.
class Muon : public GradientOptimizer {
 public:
  /// Over matrices alone. Give the other parameters to AdamW.
  explicit Muon(std::vector<Variable> parameters, MuonOptions options = {});

 protected:
  void update(const Update& update) override;

 private:
  MuonOptions options_;
};

}  // namespace reel::optim

REEL_API_END
