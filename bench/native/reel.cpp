// reel on the workloads that reel-bench does not have.
#include <reel/reel.h>

#include "problems.h"

using namespace peer;
using namespace reel;

/// Calls `run(peer, function)` with the function as it is, and compiled.
void both_ways(const auto& f, const auto& run) {
  run("reel-eager", f);
  run("reel-compiled", compile(f, {.strict = true}));
}

void fit(Harness& harness, const Workload& workload, const Tensor& start, const auto& residuals) {
  both_ways(residuals, [&](const std::string& name, const auto& f) {
    harness.measure_solver(workload, name, [&](int iterations) {
      return optim::least_squares(f, start, {.max_iterations = iterations}).value;
    });
  });
  harness.measure(workload, "reel-eager-to-the-end",
                  [&] { return optim::least_squares(residuals, start).value; });
}

template <class Model>
void fit_curve(Harness& harness, const Workload& workload) {
  const Curve<Model> curve;
  const Tensor x = tensor(curve.x), y = tensor(curve.y);
  fit(harness, workload, tensor(curve.start), [=](const Tensor& p) { return Model::at(p, x) - y; });
}

int main(int argc, char** argv) {
  Harness harness(argc, argv);
  set_num_threads(1);
  fit_curve<Decay>(harness, fit_3);
  fit_curve<Peaks>(harness, fit_8);

  const Dense dense;
  const Tensor a = tensor(dense.a, {Dense::points, Dense::parameters}), y = tensor(dense.y);
  fit(harness, fit_dense, zeros({Dense::parameters}, f64),
      [=](const Tensor& p) { return tanh(matmul(a, p)) - y; });

  const Survey survey;
  const Tensor from = tensor(survey.from), to = tensor(survey.to), lengths = tensor(survey.lengths),
               start = tensor(survey.start, {Survey::parameters / 2, 2});
  fit(harness, fit_sparse, start, [=](const Tensor& p) {
    return cat(
        {sqrt(sum(square(p[from] - p[to]), 1)) - lengths, Survey::pull * flatten(p - start)});
  });

  for (const int n : lbfgs_sizes) {
    const Tensor x0 = tensor(rosenbrock_start(n));
    const auto valley = [](const Tensor& x) {
      const Tensor even = x[slice(0, {}, 2)], odd = x[slice(1, {}, 2)];
      return sum(100 * square(odd - square(even)) + square(1 - even));
    };
    both_ways(valley, [&](const std::string& name, const auto& f) {
      harness.measure_solver(lbfgs_of(n), name, [&](int iterations) {
        return optim::minimize(f, x0, {.max_iterations = iterations}).value;
      });
    });
  }
  return harness.status();
}
