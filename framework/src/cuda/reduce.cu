// The reduction engine and running sums. Work is split by the shape alone and nothing is atomic,
// so results repeat to the bit.
#include "cuda/common.h"
#include "kernels/loops.h"
#include "kernels/reducers.h"

namespace reel::detail::cuda {
namespace {

/// Piece p of an output takes every `pieces`-th stretch of its terms.
template <class R>
struct Pass {
  using T = typename R::Element;
  using Total = typename R::Total;
  static constexpr int width = std::is_floating_point_v<T> ? 16 / sizeof(T) : 1;

  R reduction;
  ReduceLoops loops;
  int64_t pieces;
  Total* partial;  // [outputs, pieces]

  [[nodiscard]] __device__ const T* term(const T* x, int64_t k) const {
    int64_t offset[1];
    loops.reduced.locate(k, loops.reduced.depth, offset);
    return x + *offset;
  }

  /// Terms first, first + step and so on.
  [[nodiscard]] __device__ Total gather(const T* x, int64_t first, int64_t step) const {
    Total total = R::identity();
    int64_t k = first;
    for (const int64_t stride = loops.reduced.inner_stride(0);
         loops.reduced.depth == 1 && k + 7 * step < loops.terms; k += 8 * step) {
      T loaded[8];  // all in flight at once
      for (int j = 0; j < 8; ++j) loaded[j] = x[(k + j * step) * stride];
      for (const T value : loaded) total = R::combine(total, R::term(value));
    }
    for (; k < loops.terms; k += step) total = R::combine(total, R::term(*term(x, k)));
    return total;
  }

  /// The same over bundles of terms. The last may be short.
  [[nodiscard]] __device__ Total gather_bundles(const T* x, int64_t first, int64_t step) const {
    Total total = R::identity();
    const auto load = [&](int64_t k) {
      return *reinterpret_cast<const Bundle<T, width>*>(term(x, k * width));
    };
    const auto add = [&](const Bundle<T, width>& bundle) {
      const T* v = bundle.items;
      if constexpr (R::reducer == Reducer::sum && width == 4) {
        // In f32 where that does not overflow, as most cards are slow in f64.
        const T four = (v[0] + v[1]) + (v[2] + v[3]);
        total += std::isfinite(four) ? four : (Total{v[0]} + v[1]) + (Total{v[2]} + v[3]);
      } else {
        for (int j = 0; j < width; ++j) total = R::combine(total, R::term(v[j]));
      }
    };
    const int64_t whole = loops.terms / width;
    int64_t k = first;
    for (; k + 3 * step < whole; k += 4 * step) {
      Bundle<T, width> loaded[4];
      for (int j = 0; j < 4; ++j) loaded[j] = load(k + j * step);
      for (const auto& bundle : loaded) add(bundle);
    }
    for (; k < whole; k += step) add(load(k));
    return first == 0 ? R::combine(total, gather(x, whole * width, 1)) : total;
  }

  __device__ void deliver(int64_t output, int64_t place, int64_t piece, Total total) const {
    if (pieces == 1) return reduction.finish(place, total);
    partial[output * pieces + piece] = total;
  }
};

/// A team for each piece, for terms that are neighbours.
template <class R>
struct ByTeams {
  Pass<R> pass;
  bool in_bundles;

  __device__ void operator()(const Team& team, int64_t i) const {
    const int64_t output = Loops<1>::divide(i, pass.pieces), piece = i - output * pass.pieces;
    int64_t at[2];
    pass.loops.kept.locate(output, pass.loops.kept.depth, at);
    const int64_t first = piece * team.size + team.lane, step = pass.pieces * team.size;
    const auto* x = pass.reduction.x + at[0];
    const auto total = team.fold(
        in_bundles ? pass.gather_bundles(x, first, step) : pass.gather(x, first, step), R::combine);
    if (team.lane == 0) pass.deliver(output, at[1], piece, total);
  }
};

/// A thread for each piece, for outputs whose terms are neighbours of each other.
template <class R>
struct ByThreads {
  Pass<R> pass;

  __device__ void operator()(int64_t i) const {
    const int64_t piece = Loops<1>::divide(i, pass.loops.outputs),
                  output = i - piece * pass.loops.outputs;
    int64_t at[2];
    pass.loops.kept.locate(output, pass.loops.kept.depth, at);
    pass.deliver(output, at[1], piece, pass.gather(pass.reduction.x + at[0], piece, pass.pieces));
  }
};

template <class R>
struct JoinPieces {
  Pass<R> pass;

  __device__ void operator()(const Team& team, int64_t output) const {
    auto total = R::identity();
    for (int64_t k = team.lane; k < pass.pieces; k += team.size)
      total = R::combine(total, pass.partial[output * pass.pieces + k]);
    total = team.fold(total, R::combine);
    int64_t at[2];
    pass.loops.kept.locate(output, pass.loops.kept.depth, at);
    if (team.lane == 0) pass.reduction.finish(at[1], total);
  }
};

/// Whether every run of terms starts on a bundle and, unless there is one run, holds whole ones.
template <int Width, class T>
bool suits_bundles(const T* x, const ReduceLoops& loops) {
  const Loops<1>& reduced = loops.reduced;
  bool fits = Width > 1 && reduced.inner_stride(0) == 1 && is_aligned<Width>(x) &&
              (reduced.depth == 1 || reduced.inner_size() % Width == 0);
  for (int level = 0; level + 1 < reduced.depth; ++level)
    fits = fits && reduced.strides[0][level] % Width == 0;
  for (int level = 0; level < loops.kept.depth; ++level)
    fits = fits && loops.kept.strides[0][level] % Width == 0;
  return fits;
}

template <class R>
void run_reduction(const R& reduction, const ReduceLoops& loops) {
  const bool is_small = is_small_reduction(loops.outputs, loops.terms);
  const bool by_teams = loops.along_rows || is_small;
  const int size = by_teams ? team_size(loops.terms / (is_small ? 2 : 8)) : 1;
  const int64_t pieces = is_small
                             ? 1
                             : std::clamp<int64_t>(loops.terms / (16 * size), 1,
                                                   ceil_div(busy_threads, loops.outputs * size));
  const Temporary<typename R::Total> partial(pieces == 1 ? 0 : loops.outputs * pieces);
  const Pass<R> pass{reduction, loops, pieces, partial.data()};
  if (by_teams) {
    each_team(loops.outputs * pieces, size,
              ByTeams<R>{pass, suits_bundles<Pass<R>::width>(reduction.x, loops)});
  } else {
    each_index(loops.outputs * pieces, ByThreads<R>{pass});
  }
  if (pieces > 1) each_team(loops.outputs, team_size(pieces / 2), JoinPieces<R>{pass});
}

constexpr int64_t chunk_size = 64;

/// One chunk of a row: its total if `out` is null, else its running sums from those before it.
template <class T, class Total>
struct ScanChunk {
  const T* x;
  T* out;
  Total* totals;
  int64_t length, chunks;

  __device__ void operator()(int64_t i) const {
    const int64_t row = i / chunks, first = i % chunks * chunk_size;
    Total total = out && first > 0 ? totals[i - 1] : 0;
    for (int64_t k = first; k < first + chunk_size && k < length; ++k) {
      total = scalar_math::add<Total>(total, x[row * length + k]);
      if (out) out[row * length + k] = static_cast<T>(total);
    }
    if (!out) totals[i] = total;
  }
};

template <class T>
void scan(const T* x, T* out, int64_t rows, int64_t length) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  const int64_t chunks = ceil_div(length, chunk_size);
  const Temporary<Total> totals(chunks == 1 ? 0 : rows * chunks);
  if (chunks > 1) {
    each_index(rows * chunks, ScanChunk<T, Total>{x, nullptr, totals.data(), length, chunks});
    scan(totals.data(), totals.data(), rows, chunks);
  }
  each_index(rows * chunks, ScanChunk<T, Total>{x, out, totals.data(), length, chunks});
}

}  // namespace

void reduce(const Launch& launch) {
  const ReduceLoops loops(launch.in(0), launch.attrs<ReduceAttrs>().axes);
  with_reduction(launch, [&](const auto& reduction) { run_reduction(reduction, loops); });
}

void cumsum(const Launch& launch) {
  const int64_t length = row_length(launch.out());
  const auto run = [&]<class T>(T) {
    scan(launch.in(0).as<T>(), launch.out().as<T>(), launch.out().numel / length, length);
  };
  is_floating(launch.out().dtype) ? with_real(launch.out().dtype, run) : run(int64_t{});
}

}  // namespace reel::detail::cuda
