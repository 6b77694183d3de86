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

/// Calls body(at, sample) for each pack of the units of each sample.
template <class T>
HWY_INLINE void each_unit(const auto& step, const auto& body) {
  for (int64_t sample = 0; sample < step.samples; ++sample)
    Lanes<T>::each(step.units, [&](auto at) HWY_ATTR { body(at, sample); });
}

/// Stores packs in the rows that follow each other from `first`.
template <class T>
HWY_INLINE void store_rows(auto at, T* first, int64_t units, auto... packs) {
  (at.store(std::exchange(first, first + units), packs), ...);
}

template <class T>
HWY_FLATTEN void lstm_step(const RecurrentStep<T>& step) {
  using V = Pack<T>;
  const RecurrentStep<T> s = step;
  each_unit<T>(s, [&](auto at, int64_t sample) HWY_ATTR {
    const int64_t row = sample * s.units;
    const auto sum = [&](int gate) HWY_ATTR {
      const int64_t start = 4 * row + gate * s.units;
      return at.load(s.from_input + start) + at.load(s.from_hidden + start);
    };
    const V input = sigmoid(sum(0)), forget = sigmoid(sum(1)), cell = tanh(sum(2)),
            output = sigmoid(sum(3));
    const V before = at.load(s.second + row), c = forget * before + input * cell, shown = tanh(c);
    at.store(s.next_h + row, output * shown);
    at.store(s.next_second + row, c);
    if (s.kept)
      store_rows(at, s.kept + 7 * row, s.units, at.load(s.h + row), before, input, forget, cell,
                 output, shown);
  });
}

template <class T>
HWY_FLATTEN void lstm_step_back(const RecurrentStepBack<T>& step) {
  using V = Pack<T>;
  const RecurrentStepBack<T> s = step;
  each_unit<T>(s, [&](auto at, int64_t sample) HWY_ATTR {
    const int64_t row = sample * s.units;
    const auto kept = [&](int k) HWY_ATTR { return at.load(s.kept + 7 * row + k * s.units); };
    const V before = kept(1), input = kept(2), forget = kept(3), cell = kept(4), output = kept(5),
            shown = kept(6);
    const V dh = at.load(s.given_h + row) + at.load(s.dh + row);
    const V dc = at.load(s.given_second + row) + at.load(s.dsecond + row) +
                 strong_mul(dh, output * (V(1) - shown * shown));
    store_rows(at, s.dinput + 4 * row, s.units, strong_mul(dc, cell * input * (V(1) - input)),
               strong_mul(dc, before * forget * (V(1) - forget)),
               strong_mul(dc, input * (V(1) - cell * cell)),
               strong_mul(dh, shown * output * (V(1) - output)));
    at.store(s.dh + row, V(0));
    at.store(s.dsecond + row, strong_mul(dc, forget));
  });
}

template <class T>
HWY_FLATTEN void gru_step(const RecurrentStep<T>& step) {
  using V = Pack<T>;
  const RecurrentStep<T> s = step;
  each_unit<T>(s, [&](auto at, int64_t sample) HWY_ATTR {
    const int64_t row = sample * s.units;
    const auto of = [&](const T* sums, int gate)
                        HWY_ATTR { return at.load(sums + 3 * row + gate * s.units); };
    const V reset = sigmoid(of(s.from_input, 0) + of(s.from_hidden, 0)),
            update = sigmoid(of(s.from_input, 1) + of(s.from_hidden, 1));
    const V h = at.load(s.h + row), recalled = of(s.from_hidden, 2) + at.load(s.second + row);
    const V fresh = tanh(of(s.from_input, 2) + reset * recalled);
    at.store(s.next_h + row, fresh + update * (h - fresh));
    if (s.kept) store_rows(at, s.kept + 5 * row, s.units, h, reset, update, fresh, recalled);
  });
}

template <class T>
HWY_FLATTEN void gru_step_back(const RecurrentStepBack<T>& step) {
  using V = Pack<T>;
  const RecurrentStepBack<T> s = step;
  each_unit<T>(s, [&](auto at, int64_t sample) HWY_ATTR {
    const int64_t row = sample * s.units;
    const auto kept = [&](int k) HWY_ATTR { return at.load(s.kept + 5 * row + k * s.units); };
    const V h = kept(0), reset = kept(1), update = kept(2), fresh = kept(3), recalled = kept(4);
    const V dh = at.load(s.given_h + row) + at.load(s.dh + row);
    const V dfresh = strong_mul(dh, (V(1) - update) * (V(1) - fresh * fresh)),
            dreset = strong_mul(dfresh, recalled * reset * (V(1) - reset)),
            dupdate = strong_mul(dh, (h - fresh) * update * (V(1) - update)),
            drecalled = strong_mul(dfresh, reset);
    store_rows(at, s.dinput + 3 * row, s.units, dreset, dupdate, dfresh);
    store_rows(at, s.dhidden + 3 * row, s.units, dreset, dupdate, drecalled);
    at.store(s.dh + row, strong_mul(dh, update));
    at.store(s.dsecond + row, at.load(s.dsecond + row) + drecalled);
  });
}

template <class T>
void add_loops(RealLoops<T>& loops) {
  loops.softmax_columns = softmax_columns<T>;
  loops.softmax_columns_grad = softmax_columns_grad<T>;
  loops.recurrent_step[0] = gru_step<T>;
  loops.recurrent_step[1] = lstm_step<T>;
  loops.recurrent_step_back[0] = gru_step_back<T>;
  loops.recurrent_step_back[1] = lstm_step_back<T>;
}

}  // namespace

void add_sequences(SimdTable& table) {
  add_loops(table.floats);
  add_loops(table.doubles);
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
