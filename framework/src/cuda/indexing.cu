// Sequences, sorting, gathering and scattering.
#include "cuda/common.h"
#include "kernels/index_loops.h"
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

  REEL_DEVICE void operator()(int64_t i) const {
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

/// An index counted from the front, or -1 once it has been reported.
REEL_DEVICE int64_t checked(const IndexLoops& plan, const Faults& faults, int64_t given) {
  const int64_t index = plan.resolve(given);
  if (index < 0) report(faults, plan.attrs.op, given, plan.attrs.bound);
  return index;
}

template <class T>
struct Gather {
  IndexLoops plan;
  Faults faults;
  const T* table;
  T* out;

  REEL_DEVICE void operator()(int64_t i) const {
    int64_t at[3];
    plan.loops.locate(i, plan.loops.depth, at);
    const int64_t index = checked(plan, faults, plan.index[at[1]]);
    out[at[2]] = index < 0 ? T(0) : table[at[0] + index * plan.table_stride];
  }
};

/// A line is a run of indices along the axis. Lines that differ only along a broadcast axis of the
/// index share one row of sorted keys.
struct Lines {
  Loops<4> all;       // the table, the index, the source, the row of keys
  Loops<1> distinct;  // the index
  int64_t count, length, index_stride, source_stride;

  Lines(int axis, const Layout& table, const Layout& index, const Layout& source)
      : count(index.numel / index.sizes[axis]),
        length(index.sizes[axis]),
        index_stride(index.strides[axis]),
        source_stride(source.strides[axis]) {
    for (int k = 0; k < index.rank; ++k) {
      if (k != axis && index.strides[k] != 0) distinct.nest(index.sizes[k], {index.strides[k]});
    }
    int64_t row_stride = distinct.count();
    for (int k = 0; k < index.rank; ++k) {
      if (k == axis) continue;
      const bool varies = index.strides[k] != 0;
      if (varies) row_stride /= index.sizes[k];
      all.nest(index.sizes[k],
               {table.strides[k], index.strides[k], source.strides[k], varies ? row_stride : 0});
    }
    all.close();
    distinct.close();
  }
};

struct CollectKeys {
  IndexLoops plan;
  Lines lines;
  int64_t* keys;

  REEL_DEVICE void operator()(int64_t i) const {
    int64_t at[1];
    lines.distinct.locate(i / lines.length, lines.distinct.depth, at);
    keys[i] = plan.resolve(plan.index[*at + i % lines.length * lines.index_stride]);
  }
};

/// The first of the positions in a line that name one element adds them all, in order. With no
/// sorted `order`, it finds them by reading the whole line.
template <class T>
struct Scatter {
  IndexLoops plan;
  Lines lines;
  Faults faults;
  const int64_t* order;
  const T* source;
  T* table;

  REEL_DEVICE void operator()(int64_t i) const {
    const int64_t turn = Loops<1>::divide(i, lines.count);
    int64_t at[4];
    lines.all.locate(i - turn * lines.count, lines.all.depth, at);
    const auto position = [&](int64_t k) { return order ? order[at[3] * lines.length + k] : k; };
    const auto given = [&](int64_t k) {
      return plan.index[at[1] + position(k) * lines.index_stride];
    };
    const int64_t index = checked(plan, faults, given(turn));
    if (index < 0) return;
    for (int64_t k = turn - 1; k >= (order ? turn - 1 : 0) && k >= 0; --k) {
      if (plan.resolve(given(k)) == index) return;
    }
    T& element = table[at[0] + index * plan.table_stride];
    using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
    Total total = element;
    for (int64_t k = turn; k < lines.length; ++k) {
      if (plan.resolve(given(k)) == index) {
        const T term = source[at[2] + position(k) * lines.source_stride];
        total = plan.attrs.replaces ? Total(term) : Total(total + term);
      } else if (order) {
        break;
      }
    }
    element = T(total);
  }
};

}  // namespace

void iota(const Launch& launch) {
  each_index(launch.out().numel, Iota{launch.out().as<int64_t>()});
}
void random(const Launch& launch) { run_random(launch, EachIndex()); }
void searchsorted(const Launch& launch) { run_searchsorted(launch, EachIndex()); }

void argsort(const Launch& launch) {
  const Layout& out = launch.out();
  with_type(launch.in(0).dtype, [&]<class T>(T) {
    sort_rows(launch.in(0).as<T>(), out.as<int64_t>(), out.numel, row_length(out),
              launch.attrs<SortAttrs>().descending);
  });
}

void gather(const Launch& launch) {
  const Layout &table = launch.in(0), &out = launch.out();
  const IndexLoops plan(launch.attrs<IndexAttrs>(), table, launch.in(1), out);
  with_bits(out.dtype, [&]<class T>(T) {
    each_index(out.numel, Gather<T>{plan, current->faults, table.as<T>(), out.as<T>()});
  });
}

void scatter_add(const Launch& launch) {
  const Layout &table = launch.out(), &index = launch.in(1), &source = launch.in(2);
  if (index.numel == 0) return;
  const IndexLoops plan(launch.attrs<IndexAttrs>(), table, index, source);
  const Lines lines(plan.attrs.axis, table, index, source);
  const int64_t key_count =
      lines.length <= 4 * first_run ? 0 : lines.distinct.count() * lines.length;
  const Temporary<int64_t> keys(key_count), order(key_count);
  if (key_count > 0) {
    each_index(key_count, CollectKeys{plan, lines, keys.data()});
    sort_rows(keys.data(), order.data(), key_count, lines.length, false);
  }
  with_type(table.dtype, [&]<class T>(T) {
    each_index(index.numel, Scatter<T>{plan, lines, current->faults, order.data(), source.as<T>(),
                                       table.as<T>()});
  });
}

}  // namespace reel::detail::cuda
