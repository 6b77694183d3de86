// Gathering, scattering, sorting and running sums.
#include <reel/detail/blocks.h>
#include <reel/detail/fail.h>

#include <algorithm>
#include <numeric>

#include "core/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/runs.h"
#include "kernels/index_loops.h"
#include "kernels/sequences.h"

namespace reel::detail::host {
namespace {

/// Calls body(slot of the table, offset in the other tensor, n) for runs of n elements that are
/// neighbours in both, as when whole rows are picked, or else for single ones.
void for_each_indexed(const IndexLoops& plan, int64_t begin, int64_t end, const auto& body) {
  if (begin == end) return;
  Loops<3> loops = plan.loops;
  const bool whole_runs =
      loops.inner_stride(0) == 1 && loops.inner_stride(1) == 0 && loops.inner_stride(2) == 1;
  // Whole rows count as the elements of the loops outside of them.
  const int64_t row = loops.inner_size();
  const bool by_rows = whole_runs && loops.depth > 1 && begin % row == 0 && end % row == 0;
  if (by_rows) --loops.depth;
  const int64_t width = by_rows ? row : 1, table_stride = plan.table_stride;
  const int64_t strides[] = {loops.inner_stride(0), loops.inner_stride(1), loops.inner_stride(2)};
  for_each_run(
      loops, begin / width, end / width, [&](const int64_t* starts, int64_t /*done*/, int64_t n) {
        const int64_t slot = starts[0], other = starts[2], *index = plan.index + starts[1];
        const bool is_one_run = whole_runs && !by_rows;
        for (int64_t j = 0; j < (is_one_run ? 1 : n); ++j) {
          const int64_t given = index[j * strides[1]], place = plan.resolve(given);
          if (place < 0)
            fail(plan.attrs.op, "index ", given, " is out of range for size ", plan.attrs.bound);
          body(slot + j * strides[0] + place * table_stride, other + j * strides[2],
               is_one_run ? n : width);
        }
      });
}

}  // namespace

void gather(const Launch& launch) {
  const Layout &table = launch.in(0), &out = launch.out();
  const IndexLoops plan(launch.attrs<IndexAttrs>(), table, launch.in(1), out);
  with_bits(out.dtype, [&]<class T>(T) {
    parallel_for(out.numel, 0.3, [&](int64_t begin, int64_t end) {
      for_each_indexed(plan, begin, end, [&](int64_t slot, int64_t at, int64_t n) {
        const T* const from = table.as<T>() + slot;
        T* const to = out.as<T>() + at;
        if (n > 4) return void(std::copy_n(from, n, to));
        for (const int64_t j : {int64_t{0}, n / 3, n / 2, n - 1})
          to[j] = from[j];  // all, with no loop
      });
    });
  });
}

void scatter_add(const Launch& launch) {
  const Layout &table = launch.out(), &source = launch.in(2);
  const IndexLoops plan(launch.attrs<IndexAttrs>(), table, launch.in(1), source);
  const bool replaces = plan.attrs.replaces;
  // Many f32 terms in one element would round badly and then stall, so long lines add up in f64.
  // That takes a copy of the table, which must not cost much more than the terms do.
  const int64_t length = source.sizes[plan.attrs.axis];
  if (table.dtype == f32 && !replaces &&
      length > std::clamp<int64_t>(plan.attrs.bound, 1 << 12, 1 << 20)) {
    const Scratch<double> totals(table.numel);
    std::copy_n(table.as<float>(), table.numel, totals.data());
    for_each_indexed(plan, 0, source.numel, [&](int64_t slot, int64_t at, int64_t n) {
      for (int64_t j = 0; j < n; ++j) totals[slot + j] += source.as<float>()[at + j];
    });
    std::copy_n(totals.data(), table.numel, table.as<float>());
    return;
  }
  with_type(table.dtype, [&]<class T>(T) {
    for_each_indexed(plan, 0, source.numel, [&](int64_t slot, int64_t at, int64_t n) {
      T* to = table.as<T>() + slot;
      const T* from = source.as<T>() + at;
      for (int64_t j = 0; j < n; ++j) to[j] = replaces ? from[j] : T(to[j] + from[j]);
    });
  });
}

void argsort(const Launch& launch) {
  const int64_t n = row_length(launch.out());
  const bool descending = launch.attrs<SortAttrs>().descending;
  with_type(launch.in(0).dtype, [&]<class T>(T) {
    struct Item {
      T value;
      int64_t index;
    };
    // Ties go by index, which makes the sort stable with no memory from the system.
    const auto before = [=](const Item& a, const Item& b) {
      return sorts_before(a.value, b.value, descending) ||
             (!sorts_before(b.value, a.value, descending) && a.index < b.index);
    };
    parallel_for(launch.out().numel / n, 50 * static_cast<double>(n),
                 [&](int64_t begin, int64_t end) {
                   const Scratch<Item> items(n);
                   for (int64_t row = begin; row < end; ++row) {
                     for (int64_t i = 0; i < n; ++i)
                       items[i] = {launch.in(0).as<T>()[row * n + i], i};
                     std::sort(items.data(), items.data() + n, before);
                     for (int64_t i = 0; i < n; ++i)
                       launch.out().as<int64_t>()[row * n + i] = items[i].index;
                   }
                 });
  });
}

void cumsum(const Launch& launch) {
  const int64_t n = row_length(launch.out());
  with_type(launch.out().dtype, [&]<class T>(T) {
    parallel_for(launch.out().numel / n, static_cast<double>(n), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        std::conditional_t<std::is_integral_v<T>, T, double> total = 0;
        for (int64_t i = row * n; i < (row + 1) * n; ++i) {
          total += launch.in(0).as<T>()[i];
          launch.out().as<T>()[i] = static_cast<T>(total);
        }
      }
    });
  });
}

}  // namespace reel::detail::host
