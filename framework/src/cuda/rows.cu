// The fused kernels over rows and the optimizers' updates, as the CPU has them.
#include "cuda/common.h"

namespace reel::detail::cuda {
namespace {

using namespace scalar_math;

#define REEL_FN __device__
#define REEL_LAMBDA
#include "kernels/rows.inc"
#include "kernels/updates.inc"

/// A Team, as rows.inc wants one. A position always falls to the same lane.
template <class T>
struct RowTeam {
  using Value = T;
  Team team;

  template <class Body>
  __device__ void each(int64_t n, const Body& body) const {
    for (int64_t i = team.lane; i < n; i += team.size) body(Position{i});
  }

  template <class Total, class Body, class Combine>
  __device__ T fold(int64_t n, Total total, const Body& body, const Combine& combine) const {
    for (int64_t i = team.lane; i < n; i += team.size) total = combine(total, body(Position{i}));
    return static_cast<T>(team.fold(total, combine));
  }

  template <class Body>
  __device__ T sum(int64_t n, const Body& body) const {
    return fold(n, 0.0, body, [](double a, double b) { return a + b; });
  }
  template <class Body>
  __device__ T max(int64_t n, const Body& body) const {
    return fold(n, -infinity<T>, body, [](T a, T b) { return maximum(a, b); });
  }
  [[nodiscard]] __device__ bool leads() const { return team.lane == 0; }
  [[nodiscard]] __device__ bool owns(int64_t i) const { return team.lane == i % team.size; }
};

template <class T, class Kernel>
struct EachRow {
  Kernel kernel;
  Faults faults;

  __device__ void operator()(const Team& team, int64_t row) const {
    if constexpr (std::is_same_v<Kernel, CrossEntropyRows<T>>) {
      const int64_t target = kernel.targets[row];
      if (target != kernel.ignore_index && (target < 0 || target >= kernel.n))
        report(faults, op, target, kernel.n);
    }
    kernel(RowTeam<T>{team}, row);
  }

  const char* op;  // a host pointer, which only the host reads
};

template <class Step>
struct EachElement {
  Step step;
  __device__ void operator()(int64_t i) const { step(Position{i}); }
};

/// For a step count or a learning rate in device memory. A thread takes several elements, to spread
/// the cost of their powers.
template <class Step>
struct ScheduledElements {
  Step unscheduled;
  UpdateAttrs attrs;
  const double *number, *lr;  // null where the host has given the value
  double given_number, given_lr;
  int64_t count, threads;

  __device__ void operator()(int64_t i) const {
    Step step = unscheduled;
    step.schedule(attrs, number ? *number : given_number, lr ? *lr : given_lr);
    for (; i < count; i += threads) step(Position{i});
  }
};

void run_rows(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    with_row_kernel<T>(
        launch, [&]<class Kernel>(const Kernel& kernel, int64_t rows, int64_t length) {
          each_team(rows, team_size(length / 2),
                    EachRow<T, Kernel>{kernel, current->faults, about(launch.prim).name});
        });
  });
}

}  // namespace

void softmax(const Launch& launch) { run_rows(launch); }
void softmax_grad(const Launch& launch) { run_rows(launch); }
void layer_norm(const Launch& launch) { run_rows(launch); }
void layer_norm_grad(const Launch& launch) { run_rows(launch); }
void cross_entropy(const Launch& launch) { run_rows(launch); }
void cross_entropy_grad(const Launch& launch) { run_rows(launch); }

void update(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    with_update_step<T>(launch, [&]<class Step>(Step step) {
      const auto& attrs = launch.attrs<UpdateAttrs>();
      const double *number = launch.in(2).as<double>(), *lr = launch.in(3).as<double>();
      const int64_t count = launch.out().numel;
      const bool is_here[] = {launch.in(2).device < 0, launch.in(3).device < 0};
      if (is_here[0] && is_here[1]) {
        step.schedule(attrs, *number, *lr);
        return each_index(count, EachElement<Step>{step});
      }
      const int64_t threads = std::min(count, busy_threads / 2);
      each_index(threads, ScheduledElements<Step>{
                              step, attrs, is_here[0] ? nullptr : number, is_here[1] ? nullptr : lr,
                              is_here[0] ? *number : 0, is_here[1] ? *lr : 0, count, threads});
    });
  });
}

}  // namespace reel::detail::cuda
