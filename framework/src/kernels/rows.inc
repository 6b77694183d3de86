// The fused kernels, each written once for all devices. Included like functions.inc, after it, with
// REEL_LAMBDA defined too.
//
// A `team` shares out one row: the lanes of a SIMD pack, or the threads of a warp. It calls a body
// with a position `at`, which loads and stores values of type `Team::Value`. `team.each` runs the
// body along the row, and `team.sum` and `team.max` also combine what it returns.

template <class T>
struct SoftmaxRows {
  const T* x;
  T* y;
  int64_t n;
  SoftmaxAttrs attrs;

  template <class Team>
  REEL_FN void operator()(Team team, int64_t row) const {
    using V = typename Team::Value;
    const T* in = x + row * n;
    T* out = y + row * n;
    const T peak = team.max(n, [&](auto at) REEL_LAMBDA { return at.load(in); });
    const bool blank = attrs.masked && peak == -infinity<T>;
    const V shift(blank ? T(0) : peak);
    const T total = team.sum(n, [&](auto at) REEL_LAMBDA {
      const V e = exp(at.load(in) - shift);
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
      team.each(n, [&](auto at)
                       REEL_LAMBDA { at.store(out, at.load(g) - chain(total, exp(at.load(p)))); });
    } else {
      const V mean(team.sum(n, [&](auto at) REEL_LAMBDA { return chain(at.load(g), at.load(p)); }));
      team.each(n,
                [&](auto at) REEL_LAMBDA { at.store(out, chain(at.load(g) - mean, at.load(p))); });
    }
  }
};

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
    const T mean = team.sum(n, [&](auto at) REEL_LAMBDA { return at.load(in); }) / T(n);
    const T squares =
        team.sum(n, [&](auto at) REEL_LAMBDA { return square(at.load(in) - V(mean)); });
    const T scale = 1 / std::sqrt(squares / T(n) + eps);
    team.each(n, [&](auto at) REEL_LAMBDA {
      at.store(out, (at.load(in) - V(mean)) * V(scale) * at.load(weight) + at.load(bias));
    });
    if (team.leads()) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = scale;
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
    const V mean(statistics[2 * row]), scale(statistics[2 * row + 1]);
    const auto h = [&](auto at) REEL_LAMBDA { return at.load(g) * at.load(weight); };
    const auto z = [&](auto at) REEL_LAMBDA { return (at.load(x + row * n) - mean) * scale; };
    const V mean_h(team.sum(n, h) / T(n));
    const V mean_hz(team.sum(n, [&](auto at) REEL_LAMBDA { return h(at) * z(at); }) / T(n));
    team.each(n, [&](auto at) REEL_LAMBDA {
      at.store(dx + row * n, (h(at) - mean_h - z(at) * mean_hz) * scale);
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
      const V e = exp(at.load(in) - V(peak));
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
    team.each(n, [&](auto at) REEL_LAMBDA { at.store(out, chain(V(g), at.load(p))); });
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
  switch (launch.prim) {
    case Prim::softmax:
      return run(SoftmaxRows<T>{in(0), out(0), n, launch.attrs<SoftmaxAttrs>()}, rows, n);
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
