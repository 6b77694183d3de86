#include <reel/grad.h>
#include <reel/internal/parameter_checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/transaction.h>
#include <reel/internal/vectors.h>
#include <reel/optim/minimize.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "settings.h"

namespace reel::optim {
namespace {

using namespace detail;

constexpr const char* op = "AdamSLS";
constexpr double beta1 = 0.9, beta2 = 0.999, eps = 1e-8;  // Adam's

}  // namespace

AdamSLS::AdamSLS(std::vector<Variable> parameters, AdamSLSOptions options)
    : Optimizer(std::move(parameters)),
      options_(options),
      step_size_(add_state("step_size", scalar(0.0))),
      steps_(add_state("steps", scalar(0.0))) {
  require_fraction(op, "c1", options.c1);
  require_fraction(op, "shrink", options.shrink);
  require_positive(op, "patience", options.patience);
  require_positive(op, "settling", options.settling);
  for (const Variable& parameter : this->parameters()) {
    const size_t k = means_.size();
    means_.push_back(add_state_of(k, join("mean.", k), zeros_like(parameter)));
    squares_.push_back(add_state_of(k, join("square.", k), zeros_like(parameter)));
  }
}

double AdamSLS::search(Line& line) const {
  const Armijo armijo{.c1 = options_.c1, .shrink = options_.shrink};
  if (step_size() > 0)
    return armijo(line,
                  std::min<double>(step_size() * std::exp2(1.0 / options_.patience), FLT_MAX));
  // The first step size goes up from a usual one for as long as that is accepted.
  double step = 1e-3;
  while (step < 1e6 &&
         line.value(step) <= line.origin().value + options_.c1 * step * line.origin().slope)
    step *= 2;
  return armijo(line, step);
}

Tensor AdamSLS::step(const Closure& loss) {
  if (!loss) fail(op, "the function is empty");
  const bool is_first = begin_step(op);
  std::vector<Variable> variables, means, squares;
  for (size_t k = 0; const Variable& parameter : parameters()) {
    if (parameter.requires_grad()) {
      variables.push_back(parameter);
      means.push_back(means_[k]);
      squares.push_back(squares_[k]);
    }
    ++k;
  }
  if (variables.empty()) fail(op, "needs a variable that takes a gradient");
  const Function f = as_function(loss, variables);  // whose trials repeat the draws of what follows
  const Scoped taping(modes.taping, true);
  Transaction transaction;
  const Tensor value = loss(), x = pack(variables);
  if (is_first) {
    const Tensors targets(variables.begin(), variables.end());
    if (std::ranges::count(Subtape(op, value, targets).reached_targets(), true) == 0)
      refuse_unrelated_loss(op);
    refuse_orphans(op, variables_behind(value));
    note_checked_loss();
  }
  Tensors parts = grad(value, variables, {.allow_unused = true});
  for (Tensor& part : parts) part = flatten(part).to(x.device());
  const Tensor g = cat(parts);

  const double steps = steps_.item() + 1;
  const Tensor mean = beta1 * pack(means).to(g.device()).to(g.dtype()) + (1 - beta1) * g;
  const Tensor square = beta2 * pack(squares).to(g.device()).to(g.dtype()) + (1 - beta2) * g * g;
  const Tensor sizes = sqrt(square / (1 - std::pow(beta2, steps))) + eps, way = -g / sizes;
  const auto [height, slope] = read_together(value.detach(), inner(g, way));
  Line line(f, x, way, Point{0, height, slope});
  if (const double found = slope < 0 && std::isfinite(height + slope) ? search(line) : 0;
      found > 0) {
    // At first Adam moves every element alike. A full move then lowers the batch's loss, but can
    // silence units for good.
    const double warmth = std::min(1.0, steps / options_.patience);
    const double share =
        warmth * 2 / std::sqrt(1 + steps / options_.settling) / (1 - std::pow(beta1, steps));
    unpack(x - share * found * mean / sizes, variables);
    unpack(mean, means);
    unpack(square, squares);
    step_size_.assign(scalar(found));
    steps_.assign(scalar(steps));
  }
  transaction.commit();
  return value.detach();
}

}  // namespace reel::optim
