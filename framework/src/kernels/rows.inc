// The fused kernels, each written once for all devices. Included like functions.inc, after it, with
// REEL_LAMBDA defined too.
//
// A `team` shares out one row: the lanes of a SIMD pack, or the threads of a warp. It calls a body
// with a position `at`, which loads, stores and picks values of type `Team::Value`. `team.each`
// runs the body along the row, and `team.sum` and `team.max` also combine what it returns.

template <class T>
struct SoftmaxRows {
  const T* x;
  T* y;
  int64_t columns, rows_of_matrix;
  SoftmaxAttrs attrs;

  template <class Team>
  REEL_FN void operator()(Team team, int64_t row) const {
    using V = typename Team::Value;
    const T* in = x + row * columns;
    T* out = y + row * columns;
    // A causal row is worked on in whole packs, since a partial store is slow.
    const int64_t seen = attrs.causal ? row % rows_of_matrix + 1 : columns;
    const int64_t packed = (seen + 15) / 16 * 16, n = packed < columns ? packed : columns;
    if (n < columns) team.each(columns, [&](auto at) REEL_LAMBDA { at.store(out, V(0)); });
    const auto score = [&](auto at) REEL_LAMBDA {
      return seen < n ? at.if_before(seen, at.load(in), V(-infinity<T>)) : at.load(in);
    };
    const T peak = team.max(n, score);
    const bool blank = attrs.masked && peak == -infinity<T>;
    const V shift(blank ? T(0) : peak);
    const T total = team.sum(n, [&](auto at) REEL_LAMBDA {
      const V e = exp_of_negative(score(at) - shift);
      at.store(out, e);
      return e;
    });
    if (attrs.log) {
      const V offset(std::log(total));
      team.each(n, [&](auto at) REEL_LAMBDA { at.store(out, at.load(in) - shift - offset); });
    } else if (!blank) {
      const V scale(1 / total);
      team.each(n, [&](auto at) REEL_LAMBDA { at.store(out, at.load(out) * scale); });
    }
  }
};

template <class T>
struct SoftmaxGradRows {
  const T* dy;
  const T* y;
  T* dx;
  int64_t n;
  SoftmaxAttrs attrs;

  template <class Team>
  REEL_FN void operator()(Team team, int64_t row) const {
    using V = typename Team::Value;
    const T* g = dy + row * n;
    const T* p = y + row * n;
    T* out = dx + row * n;
    if (attrs.log) {
      const V total(team.sum(n, [&](auto at) REEL_LAMBDA { return at.load(g); }));
      team.each(n, [&](auto at) REEL_LAMBDA {
        at.store(out, at.load(g) - strong_mul(total, exp_of_negative(at.load(p))));
      });
    } else {
      const V mean(
          team.sum(n, [&](auto at) REEL_LAMBDA { return strong_mul(at.load(g), at.load(p)); }));
      team.each(n, [&](auto at)
                       REEL_LAMBDA { at.store(out, strong_mul(at.load(g) - mean, at.load(p))); });
    }
  }
};

/// A row's normalized element is (x * unit - x[0] * unit - mean) * scale. Counting from the first
/// element keeps a large mean from costing precision. `unit` is 1, or a power of 2 that keeps the
/// squares of extreme values within range. The statistics are mean, scale and unit.
template <class T>
struct LayerNormRows {
  const T* x;
  const T* weight;
  const T* bias;
  T* y;
  T* statistics;
  int64_t n;
  T eps;

  template <class Team>
  REEL_FN void operator()(Team team, int64_t row) const {
    using V = typename Team::Value;
    const T* in = x + row * n;
    T* out = y + row * n;
    T unit = 1, mean = 0;
    const auto shifted = [&](auto at)
                             REEL_LAMBDA { return at.load(in) * V(unit) - V(in[0] * unit); };
    const auto measure_variance = [&]() REEL_LAMBDA {
      mean = team.sum(n, shifted) / T(n);
      const T squares =
          team.sum(n, [&](auto at) REEL_LAMBDA { return square(shifted(at) - V(mean)); });
      return squares / T(n) + eps * unit * unit;
    };
    constexpr T least = sizeof(T) == 4 ? 0x1p-100 : 0x1p-900,
                large = sizeof(T) == 4 ? 0x1p80 : 0x1p600;
    T variance = measure_variance();
    if (!(variance >= least && variance < infinity<T>)) {
      unit = variance < least ? large : 1 / large;
      variance = measure_variance();
    }
    const V scale(1 / std::sqrt(variance)), centre(mean), origin(in[0] * unit), factor(unit);
    team.each(n, [&](auto at) REEL_LAMBDA {
      const V z = (at.load(in) * factor - origin - centre) * scale;
      at.store(out, z * at.load(weight) + at.load(bias));
    });
    if (team.leads()) {
      statistics[3 * row] = mean;
      statistics[3 * row + 1] = 1 / std::sqrt(variance);
      statistics[3 * row + 2] = unit;
    }
  }
};

/// With h = dy * weight and z the normalized input: dx = (h - mean(h) - z mean(h z)) / deviation.
template <class T>
struct LayerNormGradRows {
  const T* dy;
  const T* x;
  const T* weight;
  const T* statistics;
  T* dx;
  T* weight_terms;
  int64_t n;

  template <class Team>
  REEL_FN void operator()(Team team, int64_t row) const {
    using V = typename Team::Value;
    const T* g = dy + row * n;
    const T* in = x + row * n;
    const V mean(statistics[3 * row]), scale(statistics[3 * row + 1]),
        unit(statistics[3 * row + 2]);
    const V origin = V(in[0]) * unit, inverse_deviation = scale * unit;
    const auto h = [&](auto at) REEL_LAMBDA { return at.load(g) * at.load(weight); };
    const auto z = [&](auto at)
                       REEL_LAMBDA { return (at.load(in) * unit - origin - mean) * scale; };
    const V mean_h(team.sum(n, h) / T(n));
    const V mean_hz(team.sum(n, [&](auto at) REEL_LAMBDA { return h(at) * z(at); }) / T(n));
    team.each(n, [&](auto at) REEL_LAMBDA {
      at.store(dx + row * n, (h(at) - mean_h - z(at) * mean_hz) * inverse_deviation);
      at.store(weight_terms + row * n, at.load(g) * z(at));
    });
  }
};

/// A target out of range counts as ignored here; the device reports it.
template <class T>
struct CrossEntropyRows {
  const T* logits;
  const int64_t* targets;
  T* losses;
  T* probabilities;
  T* counted;
  int64_t n;
  int64_t ignore_index;

  template <class Team>
  REEL_FN void operator()(Team team, int64_t row) const {
    using V = typename Team::Value;
    const T* in = logits + row * n;
    T* out = probabilities + row * n;
    const T peak = team.max(n, [&](auto at) REEL_LAMBDA { return at.load(in); });
    const T total = team.sum(n, [&](auto at) REEL_LAMBDA {
      const V e = exp_of_negative(at.load(in) - V(peak));
      at.store(out, e);
      return e;
    });
    const int64_t target = targets[row];
    const bool counts = target != ignore_index && target >= 0 && target < n;
    const V scale(1 / total);
    team.each(n, [&](auto at) REEL_LAMBDA { at.store(out, counts ? at.load(out) * scale : V(0)); });
    if (team.leads()) {
      losses[row] = counts ? std::log(total) - (in[target] - peak) : T(0);
      counted[row] = counts ? T(1) : T(0);
    }
  }
};

template <class T>
struct CrossEntropyGradRows {
  const T* dlosses;
  int64_t dlosses_stride;
  const T* probabilities;
  const int64_t* targets;
  T* dlogits;
  int64_t n;
  int64_t ignore_index;

  template <class Team>
  REEL_FN void operator()(Team team, int64_t row) const {
    using V = typename Team::Value;
    const T* p = probabilities + row * n;
    T* out = dlogits + row * n;
    const int64_t target = targets[row];
    const bool counts = target != ignore_index && target >= 0 && target < n;
    const T g = counts ? dlosses[row * dlosses_stride] : T(0);
    team.each(n, [&](auto at) REEL_LAMBDA { at.store(out, strong_mul(V(g), at.load(p))); });
    if (counts && team.owns(target)) out[target] -= g;
  }
};

/// Builds the kernel of a fused primitive over rows and hands it to `run(kernel, rows, length)`.
template <class T, class Run>
void with_row_kernel(const Launch& launch, Run run) {
  const auto in = [&](int i) { return launch.in(i).as<T>(); };
  const auto out = [&](int i) { return launch.out(i).as<T>(); };
  const int64_t n = row_length(launch.out(launch.prim == Prim::cross_entropy ? 1 : 0));
  const int64_t rows = launch.out().numel / (launch.prim == Prim::cross_entropy ? 1 : n);
  const Layout& x = launch.in(0);
  switch (launch.prim) {
    case Prim::softmax:
      return run(SoftmaxRows<T>{in(0), out(0), n, x.rank < 2 ? 1 : x.sizes[x.rank - 2],
                                launch.attrs<SoftmaxAttrs>()},
                 rows, n);
    case Prim::softmax_grad:
      return run(SoftmaxGradRows<T>{in(0), in(1), out(0), n, launch.attrs<SoftmaxAttrs>()}, rows,
                 n);
    case Prim::layer_norm:
      return run(LayerNormRows<T>{in(0), in(1), in(2), out(0), out(1), n,
                                  T(launch.attrs<LayerNormAttrs>().eps)},
                 rows, n);
    case Prim::layer_norm_grad:
      return run(LayerNormGradRows<T>{in(0), in(1), in(2), in(3), out(0), out(1), n}, rows, n);
    case Prim::cross_entropy:
      return run(CrossEntropyRows<T>{in(0), launch.in(1).as<int64_t>(), out(0), out(1), out(2), n,
                                     launch.attrs<CrossEntropyAttrs>().ignore_index},
                 rows, n);
    default:
      return run(
          CrossEntropyGradRows<T>{in(0), launch.in(0).strides[0], in(1), launch.in(2).as<int64_t>(),
                                  out(0), n, launch.attrs<CrossEntropyAttrs>().ignore_index},
          rows, n);
  }
}
