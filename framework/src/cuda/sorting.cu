// The order of each row, or only its first position.
#include "cuda/common.h"
#include "kernels/sequences.h"

namespace reel::detail::cuda {
namespace {

constexpr int64_t first_run = 32;

/// One pass of a stable merge sort, in which each index finds its own place. The first pass, with
/// no `from`, sorts short runs by counting.
template <class T>
struct MergePass {
  const T* values;
  const int64_t* from;
  int64_t* to;
  int64_t length, run;
  bool descending;

  __device__ void operator()(int64_t i) const {
    const int64_t row = Loops<1>::divide(i, length) * length, at = i - row;
    const int64_t mine = from ? from[i] : at, start = at & -run;
    const T value = values[row + mine];
    const auto precedes = [&](int64_t other, bool wins_ties) {
      return wins_ties ? !sorts_before(value, values[row + other], descending)
                       : sorts_before(values[row + other], value, descending);
    };
    int64_t place = start;
    if (!from) {
      for (int64_t k = start; k < start + run && k < length; ++k)
        place += precedes(k, k < at) ? 1 : 0;
    } else {
      const int64_t begin = std::min(start ^ run, length), end = std::min(begin + run, length);
      const int64_t stop =
          partition_point(begin, end, [&](int64_t k) { return precedes(from[row + k], k < at); });
      place = (start & ~run) + (at - start) + (stop - begin);
    }
    to[row + place] = mine;
  }
};

template <class T>
void sort_rows(const T* values, int64_t* order, int64_t count, int64_t length, bool descending) {
  int merges = 0;
  while (first_run << merges < length) ++merges;
  const Temporary<int64_t> spare(merges == 0 ? 0 : count);
  int64_t* const buffers[] = {order, spare.data()};  // the last pass writes the first
  each_index(count,
             MergePass<T>{values, nullptr, buffers[merges % 2], length, first_run, descending});
  for (int64_t run = first_run; merges > 0; run *= 2, --merges) {
    each_index(count, MergePass<T>{values, buffers[merges % 2], buffers[1 - merges % 2], length,
                                   run, descending});
  }
}

/// A team finds what sorts first in one piece of a row, or among the `candidates` of those pieces.
template <class T>
struct FindFirst {
  const T* values;
  const int64_t* candidates;
  int64_t* found;
  int64_t length, count, pieces;  // a row has `count` candidates
  SortAttrs attrs;

  [[nodiscard]] __device__ bool beats(T a, T b) const {
    if (attrs.nan_leads && (a != a || b != b)) return b == b;
    return sorts_before(a, b, attrs.descending);
  }

  __device__ void operator()(const Team& team, int64_t i) const {
    const int64_t row = Loops<1>::divide(i, pieces);
    const T* x = values + row * length;
    const auto earlier = [&](int64_t a, int64_t b) {
      const int64_t low = std::min(a, b), high = std::max(a, b);
      return beats(x[high], x[low]) ? high : low;
    };
    int64_t best = 0;  // a lane with no share may hold it too, since it is in the row
    T value = x[0];
    for (int64_t k = (i - row * pieces) * team.size + team.lane; k < count;
         k += pieces * team.size) {
      if (candidates) {
        best = earlier(best, candidates[row * count + k]);
      } else if (const T next = x[k]; beats(next, value)) {
        best = k, value = next;
      }
    }
    best = team.fold(best, earlier);
    if (team.lane == 0) found[i] = best;
  }
};

template <class T>
void find_firsts(const T* values, int64_t* found, int64_t rows, int64_t length, SortAttrs attrs) {
  const int size = team_size(length / 4);
  const int64_t pieces =
      length <= 64 * size ? 1 : std::min(length / (16 * size), ceil_div(busy_threads, rows * size));
  const Temporary<int64_t> candidates(pieces == 1 ? 0 : rows * pieces);
  each_team(rows * pieces, size,
            FindFirst<T>{values, nullptr, pieces == 1 ? found : candidates.data(), length, length,
                         pieces, attrs});
  if (pieces > 1)
    each_team(rows, team_size(pieces),
              FindFirst<T>{values, candidates.data(), found, length, pieces, 1, attrs});
}

}  // namespace

void argsort(const Launch& launch) {
  const Layout &x = launch.in(0), &out = launch.out();
  const auto& attrs = launch.attrs<SortAttrs>();
  with_type(x.dtype, [&]<class T>(T) {
    if (row_length(out) == 1)
      return find_firsts(x.as<T>(), out.as<int64_t>(), out.numel, row_length(x), attrs);
    sort_rows(x.as<T>(), out.as<int64_t>(), out.numel, row_length(out), attrs.descending);
  });
}

void sort_keys(const int64_t* keys, int64_t* order, int64_t count, int64_t length) {
  sort_rows(keys, order, count, length, false);
}

}  // namespace reel::detail::cuda
