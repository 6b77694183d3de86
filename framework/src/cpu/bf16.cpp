// Decides which products run in bf16, and rounds their operands.
#include "core/thread_pool.h"
#include "cpu/conv.h"
#include "cpu/products.h"
#include "kernels/matrices.h"

namespace reel::detail::host {

PairedSteps::PairedSteps(const float* x, int64_t outer, int64_t outer_stride, int64_t steps,
                         int64_t step_stride, int64_t inner)
    : half(ceil_div(steps, 2)), pairs_(outer * half * inner) {
  // Where the steps follow each other in memory, each half is one run.
  const int64_t runs = step_stride == inner ? 1 : half, length = half * inner / runs;
  const auto pair_up = simd().pair_up;
  parallel_for(outer * runs, 0.2 * static_cast<double>(length), [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) {
      const int64_t run = runs == 1 ? 0 : at % runs;
      const float* const low = x + (runs == 1 ? at : at / runs) * outer_stride + run * step_stride;
      const int64_t high_count = std::min(length, (steps - half - run) * inner);
      pair_up(&pairs_[at * length], low, high_count > 0 ? low + half * step_stride : low, length,
              high_count);
    }
  });
}

// Rounding reads each operand once more, which few rows or columns do not pay for.
bool gains_from_bf16(int64_t m, int64_t n, int64_t k) {
  return simd().pair_up && std::min({m, n, k}) >= 32 && m * n >= 24 * (m + n);
}

bool gains_from_bf16(const Launch& launch, bool has_lasting_weights) {
  if (!simd().pair_up || launch.out().dtype != f32 || launch.out().device >= 0) return false;
  switch (launch.prim) {
    case Prim::matmul: {
      // Lasting weights are rounded once, and are then half as much to read.
      const Matrices s(launch);
      return has_lasting_weights || gains_from_bf16(s.m, s.n, s.k);
    }
    case Prim::conv:
    case Prim::conv_input_grad:
    case Prim::conv_weight_grad:
      return conv_gains_from_bf16(launch, has_lasting_weights);
    case Prim::attention:
    case Prim::attention_grad: {
      const Layout &queries = launch.in(0), &keys = launch.in(1);
      return gains_from_bf16(keys.sizes[keys.rank - 2],
                             std::min<int64_t>(queries.sizes[queries.rank - 2], 64),
                             row_length(keys));
    }
    default:
      return false;
  }
}

}  // namespace reel::detail::host
