// Gathering, scattering and running sums and products.
#include <reel/detail/fail.h>
#include <reel/internal/scratch.h>

#include <algorithm>
#include <numeric>

#include "core/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/runs.h"
#include "kernels/index_loops.h"

namespace reel::detail::host {
namespace {

[[noreturn]] void refuse(const IndexAttrs& attrs, int64_t index) {
  fail(attrs.op, "index ", index, " is out of range for size ", attrs.bound);
}

/// Calls combine(element of the table, element of the other tensor) for a range of the indices.
/// All comes by value: what is behind a reference would be read again after every store.
template <class Table, class Other>
void for_each_indexed(const IndexLoops& plan, Table* table, Other* other, int64_t begin,
                      int64_t end, const auto combine) {
  if (begin == end) return;
  Loops<3> loops = plan.loops;
  const int64_t bound = plan.attrs.bound, wrap = plan.attrs.wraps ? bound : 0,
                table_stride = plan.table_stride;
  const auto slot_of = [=, &plan](int64_t given) {
    const int64_t place = given + (given < 0 ? wrap : 0);
    if (static_cast<uint64_t>(place) >= static_cast<uint64_t>(bound)) refuse(plan.attrs, given);
    return place * table_stride;
  };
  // Whole rows that share an index count as the elements of the loops outside of them.
  const int64_t row = loops.inner_size(), across[] = {loops.inner_stride(0), loops.inner_stride(2)};
  const bool by_rows =
      loops.inner_stride(1) == 0 && loops.depth > 1 && begin % row == 0 && end % row == 0;
  if (by_rows) --loops.depth;
  const int64_t width = by_rows ? row : 1;
  for_each_run(
      loops, begin / width, end / width, [&](const int64_t* starts, int64_t /*done*/, int64_t n) {
        const int64_t table_step = loops.inner_stride(0), index_step = loops.inner_stride(1),
                      other_step = loops.inner_stride(2);
        const int64_t count = width, table_across = across[0], other_across = across[1];
        const auto slot = slot_of;
        Table* a = table + starts[0];
        Other* b = other + starts[2];
        const int64_t* index = plan.index + starts[1];
        for (; n > 0 && count == 1; --n, a += table_step, index += index_step, b += other_step)
          combine(a[slot(*index)], *b);
        if constexpr (std::is_const_v<Table> &&
                      !std::is_const_v<Other>) {  // a gather, whose long rows are plain copies
          const bool copies = count >= 64 && table_across == 1 && other_across == 1;
          for (; n > 0 && copies; --n, a += table_step, index += index_step, b += other_step)
            std::copy_n(a + slot(*index), count, b);
        }
        for (; n > 0; --n, a += table_step, index += index_step, b += other_step) {
          Table* __restrict const picked = a + slot(*index);
          if (count >= 8 && table_across == 1 && other_across == 1) {
            for (int64_t j = 0; j < count; ++j) combine(picked[j], b[j]);
          } else if (count >= 8 && table_across == 1 && other_across == 0 &&
                     std::is_const_v<Other>) {
            auto value = *b;
            for (int64_t j = 0; j < count; ++j) combine(picked[j], value);
          } else {
            for (int64_t j = 0; j < count; ++j)
              combine(picked[j * table_across], b[j * other_across]);
          }
        }
      });
}

/// Looks at the indices beforehand if the kernel may not throw.
bool has_refused(const Launch& launch, const IndexLoops& plan) {
  const Layout& index = launch.in(1);
  if (!launch.has_failed || index.numel == 0) return false;
  const Loops<1> loops = loops_over<1>({&index});
  const int64_t stride = loops.inner_stride(0);
  bool is_bad = false;
  for_each_run(loops, 0, index.numel, [&](const int64_t* starts, int64_t /*done*/, int64_t n) {
    for (int64_t k = 0; k < (stride == 0 ? 1 : n); ++k)
      is_bad = is_bad || plan.resolve(plan.index[starts[0] + k * stride]) < 0;
  });
  return is_bad && fails_quietly(launch);
}

/// So many f32 terms add up in one element with an error that does not matter.
constexpr int64_t most_f32_terms = 1 << 12;

/// Whether some element of the table may get more terms than that. It counts a sample of the terms,
/// by buckets of elements. The sample has no period, so that it cannot miss a regular pattern.
bool may_get_many_terms(const Launch& launch) {
  constexpr int64_t buckets = 1021, window = 512, sampled = 16;
  const auto& attrs = launch.attrs<IndexAttrs>();
  Layout index = launch.in(1);
  for (int axis = 0; axis < index.rank; ++axis) {
    if (axis != attrs.axis && index.strides[axis] == 0) index.sizes[axis] = 1;  // it only repeats
  }
  const int64_t count =
      std::accumulate(index.sizes, index.sizes + index.rank, int64_t{1}, std::multiplies());
  const float* const table = launch.out().as<float>();
  const Scratch<int64_t> hits(buckets);
  std::fill_n(hits.data(), buckets, 0);
  const IndexLoops plan(attrs, launch.out(), index, launch.in(2));
  const auto hit = [&](const float& element, float /*term*/) {
    ++hits[(&element - table) % buckets];
  };
  uint64_t state = 1;
  for (int64_t start = 0; start + window <= count; start += window) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const int64_t first = start + static_cast<int64_t>(state >> 32) % (window / sampled) * sampled;
    for_each_indexed(plan, table, launch.in(2).as<const float>(), first, first + sampled, hit);
  }
  const int64_t most = *std::max_element(hits.data(), hits.data() + buckets);
  return most * (window / sampled) > most_f32_terms / 2;
}

}  // namespace

void gather(const Launch& launch) {
  const Layout &table = launch.in(0), &out = launch.out();
  const IndexLoops plan(launch.attrs<IndexAttrs>(), table, launch.in(1), out);
  if (has_refused(launch, plan)) return;
  const int64_t row = plan.loops.depth > 1 ? plan.loops.inner_size() : 1;
  with_bits(out.dtype, [&]<class T>(T) {
    parallel_for(out.numel / row, 0.3 * static_cast<double>(row), [&](int64_t begin, int64_t end) {
      for_each_indexed(plan, table.as<const T>(), out.as<T>(), begin * row, end * row,
                       [](T from, T& to) { to = from; });
    });
  });
}

void scatter_add(const Launch& launch) {
  const Layout &table = launch.out(), &source = launch.in(2);
  const IndexLoops plan(launch.attrs<IndexAttrs>(), table, launch.in(1), source);
  if (has_refused(launch, plan)) return;
  if (plan.attrs.replaces) {
    return with_bits(table.dtype, [&]<class T>(T) {
      for_each_indexed(plan, table.as<T>(), source.as<const T>(), 0, source.numel,
                       [](T& to, T from) { to = from; });
    });
  }
  const auto add = []<class Total>(Total& total, auto term) { total = Total(total + term); };
  // Many f32 terms in one element would round badly and then stall, so long lines add up in f64.
  // That takes a copy of the table, which must not cost much more than the terms do.
  const int64_t length = source.sizes[plan.attrs.axis];
  if (table.dtype == f32 &&
      length > std::clamp<int64_t>(plan.attrs.bound, most_f32_terms, 1 << 20)) {
    const Scratch<double> totals(table.numel);
    std::copy_n(table.as<float>(), table.numel, totals.data());
    for_each_indexed(plan, totals.data(), source.as<const float>(), 0, source.numel, add);
    std::copy_n(totals.data(), table.numel, table.as<float>());
    return;
  }
  // Of a larger table, only the elements that are hit get a total.
  if (table.dtype == f32 && length > most_f32_terms && source.numel > 0 &&
      may_get_many_terms(launch)) {
    const Scratch<double> totals(table.numel);
    float* const elements = table.as<float>();
    const auto for_each_hit = [&](const auto& f) {
      for_each_indexed(plan, totals.data(), source.as<const float>(), 0, source.numel, f);
    };
    for_each_hit([=, first = totals.data()](double& total, float /*term*/) {
      total = elements[&total - first];
    });
    for_each_hit(add);
    for_each_hit([=, first = totals.data()](double& total, float /*term*/) {
      elements[&total - first] = static_cast<float>(total);
    });
    return;
  }
  with_type(table.dtype, [&]<class T>(T) {
    for_each_indexed(plan, table.as<T>(), source.as<const T>(), 0, source.numel, add);
  });
}

void put(const Launch& launch) {
  const int64_t* positions = launch.in(1).as<int64_t>();
  with_bits(launch.out().dtype, [&]<class T>(T) {
    for (int64_t k = 0; k < launch.in(1).numel; ++k)
      launch.out().as<T>()[positions[k]] = launch.in(2).as<T>()[k];
  });
}

void cumsum(const Launch& launch) {
  const int64_t n = row_length(launch.out());
  with_type(launch.out().dtype, [&]<class T>(T) {
    parallel_for(launch.out().numel / n, static_cast<double>(n), [&](int64_t begin, int64_t end) {
      const T* const x = launch.in(0).as<T>();
      T* const out = launch.out().as<T>();
      for (int64_t row = begin; row < end; ++row) {
        std::conditional_t<std::is_integral_v<T>, T, double> total = 0;
        for (int64_t i = row * n, last = i + n; i < last; ++i) {
          total += x[i];
          out[i] = static_cast<T>(total);
        }
      }
    });
  });
}

void recurrence(const Launch& launch) {
  const int64_t n = row_length(launch.out());
  const auto run = [&]<class T>(T) {
    const T *a = launch.in(0).as<T>(), *b = launch.input_count > 1 ? launch.in(1).as<T>() : nullptr;
    T* const out = launch.out().as<T>();
    parallel_for(launch.out().numel / n, 2 * static_cast<double>(n),
                 [=](int64_t begin, int64_t end) {
                   for (int64_t row = begin; row < end; ++row) {
                     std::conditional_t<std::is_integral_v<T>, T, double> total = b ? 0 : 1;
                     for (int64_t i = row * n, last = i + n; i < last; ++i) {
                       // With b it is a gradient, whose zeros are strong.
                       total = !b ? total * a[i] : total == 0 ? b[i] : total * a[i] + b[i];
                       out[i] = static_cast<T>(total);
                     }
                   }
                 });
  };
  is_floating(launch.out().dtype) ? with_real(launch.out().dtype, run) : run(int64_t{});
}

}  // namespace reel::detail::host
