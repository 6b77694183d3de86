// A scan over the times, each of whose iterations is a `while_loop` over steps. The rules and the
// control of the step size follow Hairer, Nørsett and Wanner, "Solving Ordinary Differential
// Equations" I (II.4 and II.5) and II (IV.7).
#include <reel/functional.h>
#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/procedures.h>
#include <reel/odeint.h>
#include <reel/ops.h>

#include <cmath>

#include "scan/loop.h"

namespace reel {
namespace {

using namespace detail;
using Field = std::function<Tensor(const Tensor& t, const Tensor& y)>;
using Weights = std::vector<double>;

constexpr const char* ode_name = "odeint";

/// The end of one step, the slope there, and an estimate of the step's error.
struct Trial {
  Tensor y, slope, error;
};

Tensor combined(const Weights& weights, const Tensors& terms) {
  Tensor total;
  for (size_t k = 0; k < weights.size(); ++k) {
    if (weights[k] == 0) continue;
    total = total.defined() ? total + weights[k] * terms[k] : weights[k] * terms[k];
  }
  return total;
}

Trial dormand_prince(const Field& f, const Tensor& t, const Tensor& y, const Tensor& slope,
                     const Tensor& h) {
  const Weights nodes{1.0 / 5, 3.0 / 10, 4.0 / 5, 8.0 / 9, 1, 1};
  const Weights rows[] = {{1.0 / 5},
                          {3.0 / 40, 9.0 / 40},
                          {44.0 / 45, -56.0 / 15, 32.0 / 9},
                          {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
                          {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
                          {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84}};
  const Weights errors{71.0 / 57600,      0,          -71.0 / 16695, 71.0 / 1920,
                       -17253.0 / 339200, 22.0 / 525, -1.0 / 40};
  Tensors slopes{slope};
  Tensor end;
  for (size_t k = 0; k < nodes.size(); ++k) {
    end = y + h * combined(rows[k], slopes);
    slopes.push_back(f(t + nodes[k] * h, end));
  }
  return {end, slopes.back(), h * combined(errors, slopes)};
}

/// RODAS, which is L-stable. Its six stages solve with one matrix.
Trial rosenbrock(const Field& f, const Tensor& t, const Tensor& y, const Tensor& slope,
                 const Tensor& h) {
  constexpr double gamma = 0.25;
  const Weights nodes{0.386, 0.21, 0.63, 1, 1}, drifts{-0.1043, 0.1035, -0.0362, 0, 0};
  const Weights rows[] = {
      {1.544},
      {0.9466785280815826, 0.2557011698983284},
      {3.314825187068521, 2.896124015972201, 0.9986419139977817},
      {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950},
      {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1}};
  const Weights couplings[] = {
      {-5.6688},
      {-2.430093356833875, -0.2063599157091915},
      {-0.1073529058151375, -9.594562251023355, -20.47028614809616},
      {7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160},
      {8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
       -6.058818238834054}};
  const auto of_flat = [&](const Tensor& flat) { return flatten(f(t, reshape(flat, y.shape()))); };
  const Tensor matrix =
      eye(y.numel(), y.dtype(), y.device()) / (gamma * h) - jacobian(of_flat, flatten(y));
  const Tensor drift =
      h * jvp([&](const Tensor& time) { return f(time, y); }, t, ones_like(t)).derivative;
  const auto solved = [&](const Tensor& right) {
    return reshape(solve(matrix, flatten(right), {.check = false}), y.shape());
  };
  Tensors stages{solved(slope + gamma * drift)};
  Tensor end;
  for (size_t k = 0; k < nodes.size(); ++k) {
    end = y + combined(rows[k], stages);
    const Tensor right = f(t + nodes[k] * h, end) + combined(couplings[k], stages) / h;
    stages.push_back(solved(drifts[k] == 0 ? right : right + drifts[k] * drift));
  }
  end = end + stages.back();
  return {end, f(t + h, end), stages.back()};
}

/// The carries. Time is an f64 whatever y is, so that a short step still moves it.
struct Progress {
  static Progress of(const Tensors& list) { return {list[0], list[1], list[2], list[3], list[4]}; }
  [[nodiscard]] Tensors list() const { return {t, y, slope, h, steps}; }

  Tensor t, y, slope;
  Tensor h, steps;  // off the tape: the size of the next step, and their number so far
};

class Integrator {
 public:
  Integrator(const Field& f, const OdeOptions& options, const Tensor& span)
      : options_(options),
        longest_at_rest_(span.detach() / 100),
        is_stiff_(options.method == OdeMethod::rosenbrock) {
    f_ = [&f](const Tensor& t, const Tensor& y) {
      const Tensor slope = f(t, y);
      require_shape(ode_name, "the result of f", slope, y.shape());
      return slope.to(y.dtype());
    };
  }

  [[nodiscard]] Progress start(const Tensor& t, const Tensor& y) const {
    const Tensor slope = f_(t.to(y.dtype()), y);
    const NoGrad no_grad;
    const Tensor allowed = options_.atol + options_.rtol * abs(y);
    const Tensor size = sqrt(mean_square(y, allowed)), speed = sqrt(mean_square(slope, allowed));
    const Tensor probe = where((size > 1e-5) & (speed > 1e-5), 0.01 * size / speed, 1e-6);
    const Tensor later = f_((t + probe).to(y.dtype()), y + probe.to(y.dtype()) * slope);
    const Tensor bend = maximum(speed, sqrt(mean_square(later - slope, allowed)) / probe);
    const Tensor h = where(bend > 1e-15, minimum(100 * probe, pow(0.01 / bend, exponent())), probe);
    return {t, y, slope, maximum(where(h > 0, h, 1e-6), 1e-13 * abs(t)), zeros_like(t)};
  }

  [[nodiscard]] Tensor goes_on(const Progress& at, const Tensor& target) const {
    return (at.t < target) & (at.t + at.h > at.t) &
           (at.steps < static_cast<double>(options_.max_steps));
  }

  /// Tries one step, which ends at the target if it would pass that.
  [[nodiscard]] Progress step(const Progress& at, const Tensor& target) const {
    const Tensor is_last = at.t + 1.01 * at.h >= target, h = where(is_last, target - at.t, at.h);
    const DType dtype = at.y.dtype();
    const Trial trial =
        (is_stiff_ ? rosenbrock : dormand_prince)(f_, at.t.to(dtype), at.y, at.slope, h.to(dtype));
    const Tensor allowed = options_.atol + options_.rtol * maximum(abs(at.y), abs(trial.y));
    const Tensor squares = mean_square(trial.error.detach(), allowed.detach());
    const Tensor is_good = squares <= 1, arrives = is_good & is_last;
    const Tensor factor = minimum(0.9 * exp(-0.5 * exponent() * log(squares)), is_stiff_ ? 6 : 10);
    const Tensor proposed = h.detach() * where(factor > 0.2, factor, 0.2);
    // At rest, y has no error however long the step is, but its derivatives do.
    const Tensor is_at_rest = mean_square((trial.y - at.y).detach(), allowed.detach()) <
                              0.01 / std::max(options_.rtol, 1e-12);
    const Tensor next_h = where(is_at_rest, minimum(proposed, longest_at_rest_), proposed);
    return {where(arrives, target, where(is_good, at.t + h, at.t)), where(is_good, trial.y, at.y),
            where(is_good, trial.slope, at.slope), where(arrives, maximum(next_h, at.h), next_h),
            where(arrives, at.steps, at.steps + 1)};
  }

 private:
  [[nodiscard]] double exponent() const { return is_stiff_ ? 1.0 / 4 : 1.0 / 5; }

  /// In units of what is allowed. With an `atol` of 0, an element that stays at 0 is allowed none.
  [[nodiscard]] Tensor mean_square(const Tensor& x, const Tensor& allowed) const {
    return mean(square((options_.atol > 0 ? x / allowed : where(x == 0, 0, x / allowed)).to(f64)));
  }

  Field f_;
  const OdeOptions& options_;
  Tensor longest_at_rest_;
  bool is_stiff_;
};

void check_ode_arguments(const Tensor& y0, const Tensor& times, const OdeOptions& options) {
  require_floating(ode_name, y0);
  if (layout_of(ode_name, times).rank != 1 || times.empty())
    fail(ode_name, "needs a vector of at least one time, got shape ", times.shape());
  if (!(options.rtol >= 0 && options.atol >= 0 && options.rtol + options.atol > 0))
    fail(ode_name, "rtol and atol must be at least 0, and one of them above 0");
  if (options.max_steps < 1)
    fail(ode_name, "needs max_steps of at least 1, got ", options.max_steps);
  require_all({ode_name, "the times must be finite and ascending", false},
              all(isfinite(times)) & all(times[slice(1)] >= times[slice(0, -1)]));
}

}  // namespace

Tensor odeint(const Field& f, const Tensor& y0, const Tensor& times, OdeOptions options) {
  if (!f) fail(ode_name, "the function is empty");
  check_ode_arguments(y0, times, options);
  if (times.numel() == 1 || y0.empty())
    return expand(y0, sub_shape({times.numel()}, 0, 1, y0.shape()));
  const Tensor all_times = times.to(f64).to(y0.device()), targets = all_times[slice(1)];
  const Integrator integrator(f, options, all_times[-1] - all_times[0]);
  const auto advance = [&](const Carried& given) {
    const Tensor& target = given.rows[0];
    const Progress at = Progress::of(while_loop(
        [&](const Tensors& c) { return integrator.goes_on(Progress::of(c), target); },
        [&](const Tensors& c) { return integrator.step(Progress::of(c), target).list(); },
        given.carries));
    // A time that equals the one before it takes no step, and yet has a gradient.
    const Tensor y =
        times.requires_grad() ? at.y + (target - at.t).to(y0.dtype()) * at.slope : at.y;
    return Carried{at.list(), {y, at.t.detach()}};
  };
  const Tensors rows =
      run_loop({.kind = LoopSpec::Kind::scan, .length = targets.numel(), .is_repeatable = true},
               advance, {integrator.start(all_times[0], y0).list(), {targets}})
          .rows;
  Shape column{targets.numel()};
  for (int axis = 0; axis < y0.ndim(); ++axis) column.push_back(1);
  const Tensor one_or_nan = where(rows[1] == targets, 1.0, NAN).to(y0.dtype());
  return cat({unsqueeze(y0, 0), rows[0] * reshape(one_or_nan, column)});
}

}  // namespace reel
