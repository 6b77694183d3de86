// The fits and the L-BFGS runs of native/README.md. A unit is one solve, with the fewest iterations
// that reach the check.
#include <problems.h>

#include "setup.h"

namespace bench {
namespace {

Case solving(const peer::Workload& goal, const std::function<double(int)>& solve) {
  const double target = goal.check * (1 + goal.rtol) + goal.atol;
  int low = 0, high = 1;
  for (; high < 4096 && !(solve(high) <= target); high *= 2) low = high;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (solve(middle) <= target ? high : low) = middle;
  }
  return {[=] { return solve(high); }};
}

Case fitting(Setting setting, const peer::Workload& goal, const Tensor& start,
             const auto& residuals) {
  const auto build = [&](const Function& f) {
    return solving(goal, [=](int iterations) {
      return optim::least_squares(f, start, {.max_iterations = iterations}).value;
    });
  };
  return with(setting, build, residuals);
}

template <class Model>
Case curve_fit(Setting setting, const peer::Workload& goal) {
  const peer::Curve<Model> curve;
  const Tensor x = tensor(curve.x).to(setting.device), y = tensor(curve.y).to(setting.device);
  return fitting(setting, goal, tensor(curve.start).to(setting.device),
                 [=](const Tensor& p) { return Model::at(p, x) - y; });
}

Case dense_fit(Setting setting) {
  const peer::Dense dense;
  const Tensor a =
      tensor(dense.a, {peer::Dense::points, peer::Dense::parameters}).to(setting.device);
  const Tensor y = tensor(dense.y).to(setting.device);
  return fitting(setting, peer::fit_dense, zeros_like(a[0]),
                 [=](const Tensor& p) { return tanh(matmul(a, p)) - y; });
}

Case sparse_fit(Setting setting) {
  const peer::Survey survey;
  const auto placed = [&](const auto& values) { return tensor(values).to(setting.device); };
  const Tensor from = placed(survey.from), to = placed(survey.to), lengths = placed(survey.lengths);
  const Tensor start = reshape(placed(survey.start), {-1, 2});
  return fitting(setting, peer::fit_sparse, start, [=](const Tensor& p) {
    return cat(
        {sqrt(sum(square(p[from] - p[to]), 1)) - lengths, peer::Survey::pull * flatten(p - start)});
  });
}

template <int N>
Case lbfgs(Setting setting) {
  const Tensor start = tensor(peer::rosenbrock_start(N)).to(setting.device);
  const auto build = [&](const Function& f) {
    return solving(peer::lbfgs_of(N), [=](int iterations) {
      return optim::minimize(f, start, {.max_iterations = iterations}).value;
    });
  };
  return with(setting, build, &rosenbrock);
}

}  // namespace

std::vector<Workload> solver_workloads() {
  return {
      {"fit_3", 1, [](Setting setting) { return curve_fit<peer::Decay>(setting, peer::fit_3); }},
      {"fit_8", 1, [](Setting setting) { return curve_fit<peer::Peaks>(setting, peer::fit_8); }},
      {"fit_dense", 1, dense_fit},
      {"fit_sparse", 1, sparse_fit},
      {"lbfgs_2", 1, lbfgs<2>},
      {"lbfgs_100", 1, lbfgs<100>},
      {"lbfgs_10000", 1, lbfgs<10000>}};
}

}  // namespace bench
