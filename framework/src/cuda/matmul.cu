// Matrix products that are too small to repay a call of cuBLAS, with their addend in one launch.
#include "cuda/common.h"

namespace reel::detail::cuda {
namespace {

/// A team for each piece of each element of the result. A piece takes every `pieces`-th stretch of
/// the terms, so that a few long sums still fill the card.
template <class T>
struct SmallProduct {
  Matrices s;
  const T* a;
  const T* b;
  const T* addend;
  T* c;
  int64_t outputs, pieces;
  T* partial;  // [pieces, outputs]

  __device__ void operator()(const Team& team, int64_t task) const {
    const int64_t piece = pieces == 1 ? 0 : Loops<1>::divide(task, outputs),
                  i = task - piece * outputs;
    const int64_t row = Loops<1>::divide(i, s.n), matrix = Loops<1>::divide(row, s.m);
    int64_t at[2];
    s.batch.locate(matrix, s.batch.depth, at);
    const T* left = a + at[0] + (row - matrix * s.m) * s.a_row;
    const T* right = b + at[1] + (i - row * s.n) * s.b_column;
    T total = 0;
    REEL_UNROLL(8)
    for (int k = static_cast<int>(piece) * team.size + team.lane; k < static_cast<int>(s.k);
         k += static_cast<int>(pieces) * team.size)
      total = std::fma(left[k * s.a_step], right[k * s.b_step], total);
    total = team.fold(total, [](T x, T y) { return x + y; });
    if (team.lane != 0) return;
    if (pieces == 1) return finish(i, row, total);
    partial[task] = total;
  }

  __device__ void finish(int64_t i, int64_t row, T total) const {
    c[i] = addend ? total + addend[i + row * (s.addend_row - s.n)] : total;
  }
};

template <class T>
struct JoinProduct {
  SmallProduct<T> product;

  __device__ void operator()(const Team& team, int64_t i) const {
    T total = 0;
    for (int64_t piece = team.lane; piece < product.pieces; piece += team.size)
      total += product.partial[piece * product.outputs + i];
    total = team.fold(total, [](T x, T y) { return x + y; });
    if (team.lane == 0) product.finish(i, Loops<1>::divide(i, product.s.n), total);
  }
};

struct ListMatrices {
  Loops<3> batch;
  char* firsts[3];
  int64_t element_bytes, count;
  void** addresses;

  __device__ void operator()(int64_t i) const {
    int64_t at[3];
    batch.locate(i, batch.depth, at);
    for (int k = 0; k < 3; ++k) addresses[k * count + i] = firsts[k] + at[k] * element_bytes;
  }
};

}  // namespace

void matmul(const Launch& launch) {
  const Matrices s(launch);
  const int64_t outputs = launch.out().numel;
  const ProductTeams teams(s, outputs);
  if (!teams.is_small) return multiply_by_cublas(launch);
  const int64_t pieces = teams.pieces;
  with_real(launch.out().dtype, [&]<class T>(T) {
    const T* addend = launch.input_count > 2 ? launch.in(2).as<T>() : nullptr;
    const Temporary<T> partial(pieces == 1 ? 0 : pieces * outputs);
    const SmallProduct<T> product{s,      launch.in(0).as<T>(), launch.in(1).as<T>(),
                                  addend, launch.out().as<T>(), outputs,
                                  pieces, partial.data()};
    each_team(outputs * pieces, teams.size, product);
    if (pieces > 1) each_team(outputs, team_size(pieces), JoinProduct<T>{product});
  });
}

void list_matrices(const Loops<3>& batch, const std::array<const Layout*, 3>& stacks,
                   void** addresses) {
  each_index(batch.count(),
             ListMatrices{batch,
                          {stacks[0]->as<char>(), stacks[1]->as<char>(), stacks[2]->as<char>()},
                          static_cast<int64_t>(size_of(stacks[0]->dtype)),
                          batch.count(),
                          addresses});
}

}  // namespace reel::detail::cuda
