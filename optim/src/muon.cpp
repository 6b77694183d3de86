#include <reel/ops.h>
#include <reel/optim/gradient_optimizers.h>

#include "settings.h"

namespace reel::optim {
namespace {

using namespace detail;

/// Each step maps every singular value s to a s + b s^3 + c s^5.
Tensor orthogonalized(const Tensor& matrix, const MuonOptions& options) {
  if (matrix.size(0) > matrix.size(1)) return transpose(orthogonalized(transpose(matrix), options));
  const auto [a, b, c] = options.ns_coefficients;
  Tensor x = matrix / maximum(vector_norm(matrix), options.eps);
  for (int step = 0; step < options.ns_steps; ++step) {
    const Tensor gram = matmul(x, transpose(x));
    x = a * x + matmul(b * gram + c * matmul(gram, gram), x);
  }
  return x;
}

double checked_rate(const MuonOptions& options) {
  require_at_least_zero("Muon", "lr", options.lr);
  require_at_least_zero("Muon", "weight_decay", options.weight_decay);
  require_at_least_zero("Muon", "momentum", options.momentum);
  require_at_least_zero("Muon", "eps", options.eps);
  if (options.ns_steps < 0 || options.ns_steps >= 100)
    fail("Muon", "ns_steps must be from 0 to 99, got ", options.ns_steps);
  return options.lr;
}

}  // namespace

Muon::Muon(std::vector<Variable> parameters, MuonOptions options)
    : GradientOptimizer(std::move(parameters), checked_rate(options), options.weight_decay),
      options_(options) {
  for (const Variable& each : this->parameters()) {
    if (each.ndim() != 2)
      fail("Muon", "needs matrices, got shape ", each.shape(),
           "; give the other parameters to AdamW");
  }
  add_slot("momentum_buffer");
}

void Muon::update(const Update& update) {
  const Variable& mean = update.slots[0];
  mean += (1 - options_.momentum) * (update.gradient - mean);
  const Tensor direction = options_.nesterov
                               ? update.gradient + options_.momentum * (mean - update.gradient)
                               : mean.value();
  const auto m = static_cast<double>(mean.size(0)), n = static_cast<double>(mean.size(1));
  const double scale = options_.adjust_lr_fn == MuonScaling::original
                           ? std::sqrt(std::max(1.0, m / n))
                           : 0.2 * std::sqrt(std::max(m, n));
  update.parameter.assign(update.parameter * (1 - update.lr * update.weight_decay) -
                          update.lr * scale * orthogonalized(direction, options_));
}

}  // namespace reel::optim
