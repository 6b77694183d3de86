// The distributions that have only `sample` and `log_prob`. Both work in f64, because the terms of
// a density grow with its parameters while their sum does not.
#include <reel/distributions.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/linalg.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "samplers.h"

namespace reel::distributions {
namespace {

using namespace detail;

/// Sets the members to the parameters, in one shape and on one device, and gives the dtype of
/// draws. Plain numbers lose no digits.
DType set_parameters(const char* op, std::initializer_list<const Operand*> given,
                     std::initializer_list<Tensor*> members) {
  const bool are_numbers =
      std::ranges::all_of(given, [](const Operand* each) { return Access::is_number(*each); });
  const DType dtype = are_numbers ? f32 : promoted(result_type(op, given), f32);
  Tensors all;
  Shape shape;
  Device device = cpu;
  for (const Operand* each : given) {
    all.push_back(as_tensor(op, *each, Access::is_number(*each) ? f64 : dtype));
    shape = broadcast_shapes(op, shape, all.back().shape());
    if (all.back().device().is_gpu()) device = all.back().device();
  }
  auto next = all.begin();
  for (Tensor* member : members) {
    *member = broadcast_to(op, join_device(*next++, device), shape);
    require_same_device(op, **members.begin(), *member);
  }
  return dtype;
}

void require_positive(const char* op, const char* rule, const Tensor& parameter) {
  require_all_later({op, rule, true}, (parameter > 0) & isfinite(parameter));
}

/// The parameter in f64 and off the tape, once for each of the `leading` draws.
Tensor for_each_draw(const char* op, const Tensor& parameter, const Shape& leading) {
  static_cast<void>(count_of(op, leading));
  return broadcast_to(op, parameter.detach().to(f64),
                      sub_shape(leading, 0, rank_of(leading), parameter.shape()));
}

/// The argument of `log_prob` in f64, once it suits the parameter.
Tensor outcome(const char* op, const Tensor& x, const Tensor& parameter) {
  require_defined(op, x);
  static_cast<void>(broadcast_shapes(op, x.shape(), parameter.shape()));
  return x.to(f64);
}

/// The same for a distribution of vectors, whose last axis may not broadcast.
Tensor vector_outcome(const char* op, const Tensor& x, const Tensor& parameter) {
  require_rank(op, "the value", x, 1, max_rank);
  if (x.size(-1) != parameter.size(-1))
    fail(op, "needs vectors of ", parameter.size(-1), " elements, got shape ", x.shape());
  return outcome(op, x, parameter);
}

/// The result of `log_prob(x)`.
Tensor within_support(const Tensor& log_p, const Tensor& is_outside, const Tensor& x, DType dtype) {
  return where(is_outside, -HUGE_VAL, log_p).to(promoted(dtype, x.dtype()));
}

/// Positive draws in `dtype`. None rounds to 0, where the density may be infinite.
Tensor above_zero(const Tensor& draws, DType dtype) {
  const double least =
      dtype == f32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
  return clamp(draws, least).to(dtype);
}

}  // namespace

Uniform::Uniform(const Operand& low, const Operand& high)
    : dtype_(set_parameters("Uniform", {&low, &high}, {&this->low, &this->high})) {
  require_positive("Uniform", "low must be below high, and both finite",
                   this->high.to(f64) - this->low);
}

Tensor Uniform::sample(const Shape& leading) const {
  const Tensor from = for_each_draw("Uniform", low, leading);
  return (from + (high.detach().to(f64) - from) * rand_like(from)).to(dtype_);
}

Tensor Uniform::log_prob(const Tensor& x) const {
  const Tensor at = outcome("Uniform", x, low);
  // A draw that was rounded to f32 is inside of the bounds if they are rounded too.
  const DType dtype = promoted(dtype_, x.dtype());
  const Tensor is_outside = (at < low.to(dtype)) | (at > high.to(dtype));
  // The product hands on a NaN.
  return within_support(0 * at - log(high.to(f64) - low), is_outside, x, dtype_);
}

Gamma::Gamma(const Operand& concentration, const Operand& rate)
    : dtype_(
          set_parameters("Gamma", {&concentration, &rate}, {&this->concentration, &this->rate})) {
  require_positive("Gamma", "the concentration must be finite and above 0", this->concentration);
  require_positive("Gamma", "the rate must be finite and above 0", this->rate);
}

Tensor Gamma::sample(const Shape& leading) const {
  const Tensor logs = log_gamma_draws(for_each_draw("Gamma", concentration, leading));
  return above_zero(exp(logs) / rate.detach(), dtype_);
}

Tensor Gamma::log_prob(const Tensor& x) const {
  const Tensor at = outcome("Gamma", x, rate), a = concentration.to(f64), b = rate.to(f64);
  return within_support(xlogy(a - 1, at) - b * at + (a * log(b) - lgamma(a)), (at < 0) | isinf(at),
                        x, dtype_);
}

Beta::Beta(const Operand& concentration1, const Operand& concentration0)
    : dtype_(set_parameters("Beta", {&concentration1, &concentration0},
                            {&this->concentration1, &this->concentration0})) {
  for (const Tensor& each : {this->concentration1, this->concentration0})
    require_positive("Beta", "the concentrations must be finite and above 0", each);
}

Tensor Beta::sample(const Shape& leading) const {
  const Tensor ones = log_gamma_draws(for_each_draw("Beta", concentration1, leading));
  const Tensor zeros = log_gamma_draws(for_each_draw("Beta", concentration0, leading));
  const double most = 1 - (dtype_ == f32 ? 0x1p-24 : 0x1p-53);
  return above_zero(clamp(sigmoid(ones - zeros), {}, most), dtype_);
}

Tensor Beta::log_prob(const Tensor& x) const {
  const Tensor a = concentration1.to(f64), b = concentration0.to(f64), at = outcome("Beta", x, a);
  const Tensor log_p =
      xlogy(a - 1, at) + xlogy(b - 1, 1 - at) + (lgamma(a + b) - lgamma(a) - lgamma(b));
  return within_support(log_p, (at < 0) | (at > 1), x, dtype_);
}

StudentT::StudentT(const Operand& df, const Operand& loc, const Operand& scale)
    : dtype_(
          set_parameters("StudentT", {&df, &loc, &scale}, {&this->df, &this->loc, &this->scale})) {
  require_positive("StudentT", "the degrees of freedom must be finite and above 0", this->df);
  require_positive("StudentT", "the scale must be finite and above 0", this->scale);
}

// A normal draw over the root of a chi-squared one for each degree of freedom.
Tensor StudentT::sample(const Shape& leading) const {
  const Tensor half = for_each_draw("StudentT", df, leading) / 2;
  const Tensor spread = exp((log(half) - log_gamma_draws(half)) / 2);
  return (loc.detach() + scale.detach() * (spread * randn_like(half))).to(dtype_);
}

Tensor StudentT::log_prob(const Tensor& x) const {
  const Tensor n = df.to(f64), width = scale.to(f64), z = (outcome("StudentT", x, n) - loc) / width;
  const Tensor log_norm =
      lgamma((n + 1) / 2) - lgamma(n / 2) - log(std::numbers::pi * n) / 2 - log(width);
  return (log_norm - (n + 1) / 2 * log1p(square(z) / n)).to(promoted(dtype_, x.dtype()));
}

Poisson::Poisson(const Operand& rate) : dtype_(set_parameters("Poisson", {&rate}, {&this->rate})) {
  require_all_later({"Poisson", "the rate must be finite and at least 0", true},
                    (this->rate >= 0) & isfinite(this->rate));
}

Tensor Poisson::sample(const Shape& leading) const {
  return poisson_draws(for_each_draw("Poisson", rate, leading)).to(dtype_);
}

Tensor Poisson::log_prob(const Tensor& x) const {
  const Tensor count = outcome("Poisson", x, rate).detach();
  return within_support(poisson_log_mass(count, rate.to(f64)),
                        (count < 0) | (count > floor(count)) | isinf(count), x, dtype_);
}

Dirichlet::Dirichlet(const Tensor& concentration)
    : concentration(as_floating("Dirichlet", concentration)) {
  const char* op = "Dirichlet";
  require_rank(op, "the concentration", concentration, 1, max_rank);
  if (concentration.size(-1) == 0)
    fail(op, "needs at least one class, got shape ", concentration.shape());
  require_positive(op, "the concentration must be finite and above 0", this->concentration);
}

Tensor Dirichlet::sample(const Shape& leading) const {
  const Tensor logs = log_gamma_draws(for_each_draw("Dirichlet", concentration, leading));
  return above_zero(softmax(logs, -1), concentration.dtype());
}

Tensor Dirichlet::log_prob(const Tensor& x) const {
  const Tensor a = concentration.to(f64), at = vector_outcome("Dirichlet", x, a);
  const Tensor log_p = sum(xlogy(a - 1, at), -1) + (lgamma(sum(a, -1)) - sum(lgamma(a), -1));
  // The margin admits shares that were rounded, or nudged by a check of gradients.
  const Tensor is_outside = any(at < 0, -1) | (abs(sum(at, -1) - 1) > 1e-3);
  return within_support(log_p, is_outside, x, concentration.dtype());
}

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Tensor& scale_tril) {
  const char* op = "MultivariateNormal";
  require_rank(op, "the mean", loc, 1, max_rank - 1);
  require_rank(op, "the Cholesky factor", scale_tril, 2, max_rank);
  require_same_device(op, loc, scale_tril);
  const int64_t size = loc.size(-1);
  if (scale_tril.size(-1) != size || scale_tril.size(-2) != size) {
    fail(op, "a mean of shape ", loc.shape(), " does not suit a Cholesky factor of shape ",
         scale_tril.shape());
  }
  const DType dtype = promoted(promoted(loc.dtype(), scale_tril.dtype()), f32);
  const Tensor factor = scale_tril.to(dtype), scales = diagonal(factor, 0, -2, -1);
  require_positive(op, "the factor's diagonal must be finite and above 0", scales);
  require_all_later({op, "needs a lower triangle, such as cholesky(covariance)", true},
                    triu(factor, 1) == 0);
  this->loc = broadcast_to(op, loc.to(dtype), broadcast_shapes(op, loc.shape(), scales.shape()));
  this->scale_tril = tril(factor);
}

Tensor MultivariateNormal::sample(const Shape& leading) const {
  const Tensor centre = for_each_draw("MultivariateNormal", loc, leading).to(loc.dtype());
  const Tensor noise = unsqueeze(randn_like(centre), -2);
  return centre + squeeze(matmul(noise, transpose(scale_tril.detach())), -2);
}

Tensor MultivariateNormal::log_prob(const Tensor& x) const {
  const Tensor away = vector_outcome("MultivariateNormal", x, loc) - loc;
  const Tensor factor = scale_tril.to(f64);
  const int64_t size = loc.size(-1);
  Tensor z;
  if (factor.ndim() == 2 && away.ndim() > 1) {
    // One system serves for all of the points.
    const Tensor columns = transpose(flatten(away, 0, -2));
    z = reshape(transpose(solve_triangular(factor, columns)), away.shape());
  } else {
    z = squeeze(solve_triangular(factor, unsqueeze(away, -1)), -1);
  }
  const Tensor log_norm = sum(log(diagonal(factor, 0, -2, -1)), -1) +
                          static_cast<double>(size) / 2 * std::log(2 * std::numbers::pi);
  return (-sum(square(z), -1) / 2 - log_norm).to(promoted(loc.dtype(), x.dtype()));
}

}  // namespace reel::distributions
