// An LSTM or a GRU over a whole sequence. Each step is one product and one pass over its gates.
#include "cuda/common.h"
#include "kernels/cells.h"

namespace reel::detail::cuda {
namespace {

using namespace scalar_math;

#define REEL_FN __device__
#define REEL_LAMBDA
#include "kernels/cells.inc"

template <class Step, bool IsLstm>
struct EachUnit {
  Step step;

  __device__ void operator()(int64_t i) const {
    const int64_t sample = Loops<1>::divide(i, step.units);
    const Position at{i - sample * step.units};
    if constexpr (IsLstm) {
      lstm_cell(step, at, sample);
    } else {
      gru_cell(step, at, sample);
    }
  }
};

template <class Step>
void run_cells(const Step& step, bool is_lstm) {
  const int64_t count = step.samples * step.units;
  is_lstm ? each_index(count, EachUnit<Step, true>{step})
          : each_index(count, EachUnit<Step, false>{step});
}

/// Either c = a weights', or c += a weights.
void multiply_rows(const void* a, const Layout& weights, void* c, int64_t rows, bool is_backward) {
  const auto rows_at = [&](const void* first, int64_t width) {
    Layout matrix = weights;
    matrix.sizes[0] = rows;
    matrix.sizes[1] = width;
    matrix.numel = rows * width;
    return packed_like(matrix, const_cast<void*>(first));
  };
  const Layout left = rows_at(a, weights.sizes[is_backward ? 0 : 1]),
               out = rows_at(c, weights.sizes[is_backward ? 1 : 0]);
  const MatmulAttrs attrs{false, !is_backward, false};
  matmul({Prim::matmul, is_backward ? 3 : 2, &attrs, {&left, &weights, &out}, {&out}});
}

template <class T>
void unroll(const Launch& launch) {
  const auto& cell = launch.attrs<RecurrentAttrs>();
  const Layout& states = launch.out();
  const int64_t length = states.sizes[1], samples = states.sizes[2], units = states.sizes[3];
  const Temporary<T> from_hidden(samples * cell.gates() * units);
  for (int64_t t = 0; t < length; ++t) {
    const RecurrentStep<T> step = step_at(launch, t, 0, samples, from_hidden.data());
    multiply_rows(step.h, launch.in(1), from_hidden.data(), samples, false);
    run_cells(step, cell.is_lstm);
  }
}

template <class T>
void roll_back(const Launch& launch) {
  const Layout &given = launch.in(0), &dstart = launch.out(1);
  check(cudaMemsetAsync(dstart.data, 0, static_cast<size_t>(dstart.numel) * sizeof(T),
                        current->stream));
  for (int64_t t = given.sizes[1] - 1; t >= 0; --t) {
    const RecurrentStepBack<T> step = step_back_at<T>(launch, t, 0, given.sizes[2]);
    run_cells(step, launch.attrs<RecurrentAttrs>().is_lstm);
    multiply_rows(step.dhidden, launch.in(2), step.dh, step.samples, true);
  }
}

}  // namespace

void recurrent(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) { unroll<T>(launch); });
}

void recurrent_grad(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) { roll_back<T>(launch); });
}

}  // namespace reel::detail::cuda
