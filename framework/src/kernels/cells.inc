// One step of an LSTM or a GRU and its gradient, at one position `at` among the units of one
// sample. Included like rows.inc.

/// Stores values in the rows that follow each other from `first`.
template <class T, class At, class... V>
REEL_FN void store_rows(At at, T* first, int64_t units, V... values) {
  int64_t row = 0;
  (at.store(first + row++ * units, values), ...);
}

template <class T, class At>
REEL_FN void lstm_cell(const RecurrentStep<T>& s, At at, int64_t sample) {
  using V = decltype(at.load(s.kept));
  const int64_t row = sample * s.units;
  const auto sum = [&](int gate) REEL_LAMBDA {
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
}

template <class T, class At>
REEL_FN void lstm_cell(const RecurrentStepBack<T>& s, At at, int64_t sample) {
  using V = decltype(at.load(s.kept));
  const int64_t row = sample * s.units;
  const auto kept = [&](int k) REEL_LAMBDA { return at.load(s.kept + 7 * row + k * s.units); };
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
}

template <class T, class At>
REEL_FN void gru_cell(const RecurrentStep<T>& s, At at, int64_t sample) {
  using V = decltype(at.load(s.kept));
  const int64_t row = sample * s.units;
  const auto of = [&](const T* sums, int gate)
                      REEL_LAMBDA { return at.load(sums + 3 * row + gate * s.units); };
  const V reset = sigmoid(of(s.from_input, 0) + of(s.from_hidden, 0)),
          update = sigmoid(of(s.from_input, 1) + of(s.from_hidden, 1));
  const V h = at.load(s.h + row), recalled = of(s.from_hidden, 2) + at.load(s.second + row);
  const V fresh = tanh(of(s.from_input, 2) + reset * recalled);
  at.store(s.next_h + row, fresh + update * (h - fresh));
  if (s.kept) store_rows(at, s.kept + 5 * row, s.units, h, reset, update, fresh, recalled);
}

template <class T, class At>
REEL_FN void gru_cell(const RecurrentStepBack<T>& s, At at, int64_t sample) {
  using V = decltype(at.load(s.kept));
  const int64_t row = sample * s.units;
  const auto kept = [&](int k) REEL_LAMBDA { return at.load(s.kept + 5 * row + k * s.units); };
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
}
