// The work between the products of attention and of recurrent layers.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/sequences.cpp"
#include <hwy/foreach_target.h>

#include <utility>

#include "cpu/simd/lanes-inl.h"
#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

/// The sum of body(row) over all rows, in stretches, so that a long one loses little.
template <class T>
HWY_INLINE Pack<T> column_sum(int64_t rows, const auto& body) {
  constexpr int64_t stretch = 64;
  Pack<T> total(0);
  for (int64_t start = 0; start < rows; start += stretch) {
    Pack<T> part(0);
    for (int64_t row = start; row < std::min(start + stretch, rows); ++row) part = part + body(row);
    total = total + part;
  }
  return total;
}

/// The keys that some query of the pack at `column` sees.
template <class T>
HWY_INLINE int64_t keys_seen(const ScoreColumns<T>& c, int64_t column) {
  return std::min(c.keys, c.first_query + column + Pack<T>::lanes);
}

template <class T>
HWY_FLATTEN void softmax_columns(const ScoreColumns<T>& columns, T* scores) {
  using V = Pack<T>;
  const ScoreColumns<T> c = columns;
  const V hidden(-infinity<T>);
  for (int64_t column = 0; column < c.width; column += V::lanes) {
    const auto at = [&](int64_t key) { return scores + key * c.width + column; };
    const int64_t seen = keys_seen(c, column);
    V peak = hidden;
    for (int64_t key = 0; key < seen; ++key) {
      V score = V::load(at(key)) * V(c.scale);
      if (c.mask) {
        const V term = V::load(c.mask + key * c.width + column);
        score = pick(term == hidden, hidden, score + term);
      }
      if (const int64_t earlier = key - c.first_query - column; earlier > 0)
        score = hidden.first(earlier, score);
      score.store(at(key));
      peak = hn::Max(score.raw, peak.raw);  // may overlook a NaN, which the sum does not
    }
    const V shift = pick(peak == hidden, V(0), peak);
    const V total = column_sum<T>(seen, [&](int64_t key) HWY_ATTR {
      const V e = exp_of_negative(V::load(at(key)) - shift);
      e.store(at(key));
      return e;
    });
    const V scale = pick(total == V(0), V(0), V(1) / total);
    for (int64_t key = 0; key < seen; ++key) (V::load(at(key)) * scale).store(at(key));
    for (int64_t key = seen; key < c.keys; ++key) V(0).store(at(key));
  }
}

template <class T>
HWY_FLATTEN void softmax_columns_grad(const ScoreColumns<T>& columns, T* dweights,
                                      const T* weights) {
  using V = Pack<T>;
  const ScoreColumns<T> c = columns;
  for (int64_t column = 0; column < c.width; column += V::lanes) {
    const auto at = [&](int64_t key) { return key * c.width + column; };
    const int64_t seen = keys_seen(c, column);
    const V mean = column_sum<T>(seen, [&](int64_t key) HWY_ATTR {
      return strong_mul(V::load(dweights + at(key)), V::load(weights + at(key)));
    });
    for (int64_t key = 0; key < seen; ++key) {
      (strong_mul(V::load(dweights + at(key)) - mean, V::load(weights + at(key))) * V(c.scale))
          .store(dweights + at(key));
    }
    for (int64_t key = seen; key < c.keys; ++key) V(0).store(dweights + at(key));
  }
}

#define REEL_FN HWY_INLINE
#define REEL_LAMBDA HWY_ATTR
#include "kernels/cells.inc"
#undef REEL_LAMBDA
#undef REEL_FN

template <class T, class Step, bool IsLstm>
HWY_FLATTEN void each_unit(const Step& given) {
  const Step step = given;
  for (int64_t sample = 0; sample < step.samples; ++sample) {
    Lanes<T>::each(step.units, [&](auto at) HWY_ATTR {
      if constexpr (IsLstm) {
        lstm_cell(step, at, sample);
      } else {
        gru_cell(step, at, sample);
      }
    });
  }
}

template <class T>
void add_loops(RealLoops<T>& loops) {
  loops.softmax_columns = softmax_columns<T>;
  loops.softmax_columns_grad = softmax_columns_grad<T>;
  loops.recurrent_step[0] = each_unit<T, RecurrentStep<T>, false>;
  loops.recurrent_step[1] = each_unit<T, RecurrentStep<T>, true>;
  loops.recurrent_step_back[0] = each_unit<T, RecurrentStepBack<T>, false>;
  loops.recurrent_step_back[1] = each_unit<T, RecurrentStepBack<T>, true>;
}

}  // namespace

void add_sequences(SimdTable& table) {
  add_loops(table.floats);
  add_loops(table.doubles);
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
