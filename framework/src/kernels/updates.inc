// The optimizers' fused updates, with PyTorch's formulas. Included like rows.inc. Each is a
// function of one position `at`, which loads and stores numbers or packs of them, once `schedule`
// has given it the number of the step and the learning rate.

/// What all rules have: their tensors, and the weight decay that joins the gradient.
template <class T>
struct UpdateOperands {
  const T* parameter;
  const T* gradient;
  T* new_parameter;
  const T* state[3] = {};
  T* new_state[3] = {};
  T coupled_decay, momentum, smoothing, rest, eps, rate = 0;

  explicit UpdateOperands(const Launch& launch)
      : parameter(launch.in(0).as<T>()),
        gradient(launch.in(1).as<T>()),
        new_parameter(launch.out().as<T>()) {
    for (int k = 0; k + 4 < launch.input_count; ++k) {
      state[k] = launch.in(k + 4).as<T>();
      new_state[k] = launch.out(k + 1).as<T>();
    }
    const auto& attrs = launch.attrs<UpdateAttrs>();
    coupled_decay = T(attrs.decoupled ? 0 : attrs.weight_decay);
    momentum = T(attrs.momentum);
    smoothing = T(attrs.smoothing);
    rest = T(1 - attrs.smoothing);
    eps = T(attrs.eps);
  }

  template <class At, class V>
  REEL_FN V decayed_gradient(At at, V p) const {
    return coupled_decay != 0 ? at.load(gradient) + V(coupled_decay) * p : at.load(gradient);
  }

  /// State k becomes `kept` times itself plus `added`.
  template <class At, class V>
  REEL_FN V blend(At at, int k, T kept, V added) const {
    const V value = V(kept) * at.load(state[k]) + added;
    at.store(new_state[k], value);
    return value;
  }
};

/// States: the velocity, with momentum.
template <class T>
struct SgdStep {
  UpdateOperands<T> u;
  T gradient_share = 1;
  bool nesterov = false;

  REEL_HD void schedule(const UpdateAttrs& attrs, double step, double lr) {
    u.rate = T(lr);
    gradient_share = T(step == 1 ? 1 : 1 - attrs.dampening);  // the first is undamped
    nesterov = attrs.nesterov;
  }

  template <class At>
  REEL_FN void operator()(At at) const {
    auto p = at.load(u.parameter);
    using V = decltype(p);
    V g = u.decayed_gradient(at, p);
    if (u.state[0]) {
      const V velocity = u.blend(at, 0, u.momentum, V(gradient_share) * g);
      g = nesterov ? g + V(u.momentum) * velocity : velocity;
    }
    at.store(u.new_parameter, p - V(u.rate) * g);
  }
};

struct Decays {
  double first = 1, second = 1;
};

/// Two numbers to the power of a count of steps, by squaring. That takes a fraction of the time of
/// `pow`, which would be much of the update of a small parameter.
REEL_HD inline Decays decays_after(double steps, double first, double second) {
  Decays powers;
  for (auto left = static_cast<int64_t>(steps < 0x1p62 ? steps : 0x1p62); left > 0; left /= 2) {
    powers = {powers.first * (left % 2 == 1 ? first : 1),
              powers.second * (left % 2 == 1 ? second : 1)};
    first *= first;
    second *= second;
  }
  return powers;
}

/// Kingma and Ba (2015), algorithm 1; the decoupled decay is Loshchilov and Hutter's (2019).
/// States: the mean, the mean square and, for AMSGrad, its maximum.
template <class T>
struct AdamStep {
  UpdateOperands<T> u;
  T gradient_share = 1, shrink = 1;

  REEL_HD void schedule(const UpdateAttrs& attrs, double step, double lr) {
    // Both bias corrections move into the rate and eps, which saves a division an element.
    const auto [of_mean, of_power] = decays_after(step, attrs.momentum, attrs.smoothing);
    const double root = std::sqrt(1 - of_power);
    u.rate = T(lr * root / (1 - of_mean));
    u.eps = T(attrs.eps * root);
    gradient_share = T(1 - attrs.momentum);
    shrink = T(attrs.decoupled ? 1 - lr * attrs.weight_decay : 1);
  }

  template <class At>
  REEL_FN void operator()(At at) const {
    auto p = at.load(u.parameter);
    using V = decltype(p);
    const V g = u.decayed_gradient(at, p);
    const V mean = u.blend(at, 0, u.momentum, V(gradient_share) * g);
    V power = u.blend(at, 1, u.smoothing, V(u.rest) * g * g);
    if (u.state[2]) {
      power = maximum(power, at.load(u.state[2]));
      at.store(u.new_state[2], power);
    }
    at.store(u.new_parameter, V(shrink) * p - V(u.rate) * mean / (sqrt(power) + V(u.eps)));
  }
};

/// States: the mean square; the velocity, with momentum; the mean, when centred.
template <class T>
struct RmspropStep {
  UpdateOperands<T> u;

  REEL_HD void schedule(const UpdateAttrs& attrs, double /*step*/, double lr) {
    u.rate = T(lr);
    if (attrs.momentum != 0) return;
    u.state[2] = u.state[1];
    u.new_state[2] = u.new_state[1];
    u.state[1] = nullptr;
  }

  template <class At>
  REEL_FN void operator()(At at) const {
    auto p = at.load(u.parameter);
    using V = decltype(p);
    const V g = u.decayed_gradient(at, p);
    V power = u.blend(at, 0, u.smoothing, V(u.rest) * g * g);
    // Rounding can take the variance of a steady gradient below 0.
    if (u.state[2]) power = relu(power - square(u.blend(at, 2, u.smoothing, V(u.rest) * g)));
    V move = g / (sqrt(power) + V(u.eps));
    if (u.state[1]) move = u.blend(at, 1, u.momentum, move);
    at.store(u.new_parameter, p - V(u.rate) * move);
  }
};

/// Duchi, Hazan and Singer (2011). State: the sum of squares.
template <class T>
struct AdagradStep {
  UpdateOperands<T> u;

  REEL_HD void schedule(const UpdateAttrs& attrs, double step, double lr) {
    u.rate = T(lr / (1 + (step - 1) * attrs.dampening));
  }

  template <class At>
  REEL_FN void operator()(At at) const {
    auto p = at.load(u.parameter);
    using V = decltype(p);
    const V g = u.decayed_gradient(at, p);
    const V total = u.blend(at, 0, T(1), g * g);
    at.store(u.new_parameter, p - V(u.rate) * g / (sqrt(total) + V(u.eps)));
  }
};

template <class T, class Run>
void with_update_step(const Launch& launch, Run run) {
  const UpdateOperands<T> operands(launch);
  switch (launch.attrs<UpdateAttrs>().rule) {
    case UpdateAttrs::Rule::sgd:
      return run(SgdStep<T>{operands});
    case UpdateAttrs::Rule::adam:
      return run(AdamStep<T>{operands});
    case UpdateAttrs::Rule::rmsprop:
      return run(RmspropStep<T>{operands});
    default:
      return run(AdagradStep<T>{operands});
  }
}
