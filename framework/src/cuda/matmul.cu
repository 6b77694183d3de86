// Matrix products that are too small to repay a call of cuBLAS, with their addend in one launch.
#include "cuda/common.h"

namespace reel::detail::cuda {
namespace {

constexpr double most_multiplications = 1 << 23;

/// A team for each element of the result.
template <class T>
struct SmallProduct {
  Matrices s;
  const T* a;
  const T* b;
  const T* addend;
  T* c;

  REEL_DEVICE void operator()(const Team& team, int64_t i) const {
    const int64_t row = Loops<1>::divide(i, s.n), column = i - row * s.n;
    const int64_t matrix = Loops<1>::divide(row, s.m);
    int64_t at[2];
    s.batch.locate(matrix, s.batch.depth, at);
    const T* left = a + at[0] + (row - matrix * s.m) * s.a_row;
    const T* right = b + at[1] + column * s.b_column;
    const auto share = [&](int lane) {
      T total = 0;
      REEL_UNROLL(8)
      for (int k = lane; k < static_cast<int>(s.k); k += team.size)
        total += left[k * s.a_step] * right[k * s.b_step];
      return total;
    };
    const T total = team.fold(share, [](T x, T y) { return x + y; });
    if (team.is_lane(0)) c[i] = addend ? total + addend[row * s.addend_row + column] : total;
  }
};

}  // namespace

void matmul(const Launch& launch) {
  const Matrices s(launch);
  const int64_t outputs = launch.out().numel;
  if (static_cast<double>(outputs) * static_cast<double>(s.k) > most_multiplications) {
    return multiply_by_cublas(launch);
  }
  // Neighbouring threads should read neighbours in B: along k, or else along its columns.
  const int64_t wanted = s.b_step == 1 ? std::max<int64_t>(32, 32768 / outputs) : 32768 / outputs;
  with_real(launch.out().dtype, [&]<class T>(T) {
    const T* addend = launch.input_count > 2 ? launch.in(2).as<T>() : nullptr;
    each_team(outputs, team_size(std::min(wanted, s.k / 4)),
              SmallProduct<T>{s, launch.in(0).as<T>(), launch.in(1).as<T>(), addend,
                              launch.out().as<T>()});
  });
}

}  // namespace reel::detail::cuda
