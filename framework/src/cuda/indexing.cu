// Sequences, gathering and scattering.
#include "cuda/common.h"
#include "kernels/index_loops.h"
#include "kernels/sequences.h"

namespace reel::detail::cuda {
namespace {

/// An index counted from the front, or -1 once it has been reported.
__device__ int64_t checked(const IndexLoops& plan, const Faults& faults, int64_t given) {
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

  __device__ void operator()(int64_t i) const {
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

  __device__ void operator()(int64_t i) const {
    int64_t at[1];
    lines.distinct.locate(i / lines.length, lines.distinct.depth, at);
    keys[i] = plan.resolve(plan.index[*at + i % lines.length * lines.index_stride]);
  }
};

/// The first of the positions in a line that name one element adds them all, in order. With no
/// sorted `order`, it finds them by reading the whole line. With one, it steps over each whole
/// stretch of equal indices, whose total `SumStretches` has left.
template <class T>
struct Scatter {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;

  IndexLoops plan;
  Lines lines;
  Faults faults;
  const int64_t* order;
  const T* source;
  T* table;
  int64_t stretch;  // a power of 2
  Total* totals;    // [stretches, lines]

  /// The terms of one line, in the order in which they count.
  struct Line {
    const Scatter& all;
    int64_t at[4];

    __device__ Line(const Scatter& scatter, int64_t number) : all(scatter) {
      all.lines.all.locate(number, all.lines.all.depth, at);
    }
    [[nodiscard]] __device__ int64_t position(int64_t k) const {
      return all.order ? all.order[at[3] * all.lines.length + k] : k;
    }
    [[nodiscard]] __device__ int64_t given(int64_t k) const {
      return all.plan.index[at[1] + position(k) * all.lines.index_stride];
    }
    [[nodiscard]] __device__ int64_t index(int64_t k) const { return all.plan.resolve(given(k)); }
    [[nodiscard]] __device__ T term(int64_t k) const {
      return all.source[at[2] + position(k) * all.lines.source_stride];
    }
  };

  [[nodiscard]] __device__ Total joined(Total total, Total term) const {
    return plan.attrs.replaces ? term : scalar_math::add(total, term);
  }

  __device__ void operator()(int64_t i) const {
    const int64_t turn = Loops<1>::divide(i, lines.count), number = i - turn * lines.count;
    const Line line(*this, number);
    const int64_t index = checked(plan, faults, line.given(turn));
    if (index < 0) return;
    for (int64_t k = turn - 1; k >= (order ? turn - 1 : 0) && k >= 0; --k) {
      if (line.index(k) == index) return;
    }
    T& element = table[line.at[0] + index * plan.table_stride];
    Total total = element;
    for (int64_t k = turn; k < lines.length; ++k) {
      if (order && (k & (stretch - 1)) == 0 && k + stretch <= lines.length &&
          line.index(k + stretch - 1) == index) {
        total = joined(total, totals[Loops<1>::divide(k, stretch) * lines.count + number]);
        k += stretch - 1;
      } else if (line.index(k) == index) {
        total = joined(total, line.term(k));
      } else if (order) {
        break;
      }
    }
    element = T(total);
  }
};

template <class T>
struct SumStretches {
  Scatter<T> scatter;

  __device__ void operator()(int64_t i) const {
    const int64_t turn = Loops<1>::divide(i, scatter.lines.count), first = turn * scatter.stretch;
    const typename Scatter<T>::Line line(scatter, i - turn * scatter.lines.count);
    if (line.index(first) != line.index(first + scatter.stretch - 1)) return;
    typename Scatter<T>::Total total = line.term(first);
    for (int64_t k = 1; k < scatter.stretch; ++k)
      total = scatter.joined(total, line.term(first + k));
    scatter.totals[i] = total;
  }
};

struct Check {
  Faults faults;
  const char *op, *cause;
  const uint8_t* holds;

  __device__ void operator()(int64_t i) const {
    if (!holds[i]) report(faults, op, 0, 0, cause);
  }
};

}  // namespace

void check(const Launch& launch) {
  const auto& attrs = launch.attrs<CheckAttrs>();
  each_index(launch.in(0).numel,
             Check{current->faults, attrs.op, attrs.cause, launch.in(0).as<uint8_t>()});
}

void iota(const Launch& launch) {
  each_index(launch.out().numel, Iota{launch.out().as<int64_t>()});
}
void random(const Launch& launch) { run_random(launch, EachIndex()); }
void searchsorted(const Launch& launch) { run_searchsorted(launch, EachIndex()); }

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
  const int64_t key_count = lines.length <= 128 ? 0 : lines.distinct.count() * lines.length;
  const Temporary<int64_t> keys(key_count), order(key_count);
  if (key_count > 0) {
    each_index(key_count, CollectKeys{plan, lines, keys.data()});
    sort_keys(keys.data(), order.data(), key_count, lines.length);
  }
  // Near the root of the length, so that no thread takes more than a few times that many steps.
  const int64_t stretch = int64_t{1}
                          << (std::bit_width(static_cast<uint64_t>(lines.length)) - 1) / 2;
  const int64_t stretches = key_count == 0 ? 0 : lines.length / stretch * lines.count;
  with_type(table.dtype, [&]<class T>(T) {
    const Temporary<typename Scatter<T>::Total> totals(stretches);
    const Scatter<T> scatter{plan,           lines,         current->faults, order.data(),
                             source.as<T>(), table.as<T>(), stretch,         totals.data()};
    each_index(stretches, SumStretches<T>{scatter});
    each_index(index.numel, scatter);
  });
}

}  // namespace reel::detail::cuda
