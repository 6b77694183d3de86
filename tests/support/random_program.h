// Seeded random programs.
#pragma once

#include <random>

#include "support/helpers.h"

namespace reel::test {

/// What a random program may hold beside plain ops.
struct Liberties {
  int depth = 0;            // of branches, loops and transforms inside each other
  bool is_plain = false;    // with plain loops and calls for scan, vmap, checkpoint and compile
  bool is_mapped = false;   // so that it does not draw
  bool parts_ways = false;  // with plain branches under vmap too
};

/// Grows a list of tensors by ops that a seed picks. All are smooth or have kinks of measure 0.
class RandomProgram {
 public:
  RandomProgram(uint32_t seed, Tensors inputs, Liberties liberties = {}, int most_ops = 40)
      : random_(seed), values_(std::move(inputs)), liberties_(liberties) {
    for (int count = 3 + below(most_ops); count > 0; --count) {
      const Tensor x = any_value();
      const bool nests = liberties_.depth > 0 && x.numel() < 500 && x.ndim() < 3 && below(4) == 0;
      const Tensor next = nests ? nest(x) : grow(x);
      if (next.numel() < 300'000 && next.ndim() < 6) values_.push_back(next);
    }
    for (int count = 1 + below(4); count > 0; --count) results.push_back(any_value());
  }

  Tensors results;

 private:
  int below(int64_t count) { return static_cast<int>(random_() % static_cast<uint32_t>(count)); }

  Tensor any_value() {
    const int64_t count = std::ssize(values_);
    return values_[count - 1 - below(below(3) == 0 ? count : std::min<int64_t>(count, 3))];
  }

  Tensor noise(const Shape& shape, const Tensor& like) {
    if (!liberties_.is_mapped) return randn(shape, like.dtype(), like.device());
    const Tensor blank = ones(shape, like.dtype(), like.device());
    return reshape(sin(cumsum(flatten(blank), 0) * (1.1 + below(100))), shape);
  }

  /// Another random program, which keeps the shape of its argument and has captured some value.
  Function inner_program(bool is_mapped = false) {
    const Liberties inner{liberties_.depth - 1, liberties_.is_plain,
                          liberties_.is_mapped || is_mapped, liberties_.parts_ways};
    return
        [inner, seed = static_cast<uint32_t>(random_()), captured = any_value()](const Tensor& x) {
          return tanh(x / 2 + mean(sin(RandomProgram(seed, {captured, x}, inner, 6).results[0])));
        };
  }

  Tensor nest(const Tensor& x) {
    // A strict program cannot hold samples that part ways.
    const int kind = below(liberties_.is_mapped && !liberties_.parts_ways ? 10 : 12);
    const Function f = inner_program(kind == 0);
    const bool is_plain = liberties_.is_plain;
    const Tensor rows = stack({x, cos(x), x / 3});
    Tensor y = x;
    switch (kind) {
      case 0:
        return mean(is_plain ? stack({f(rows[0]), f(rows[1]), f(rows[2])}) : vmap(f)(rows), 0);
      case 1:
        return scanned(f, x, rows);
      case 2:
        return is_plain ? f(x) : checkpoint(f)(x);
      case 3:
        return is_plain ? f(x) : compile(f)(x);
      case 4:
        return tanh(vjp(f, x, cos(x)).derivative);
      case 5:
        return tanh(jvp(f, x, cos(x)).derivative);
      case 10: {
        const Function other = inner_program();
        return mean(x) > 0.0123 ? f(x) : other(x);
      }
      case 7:
      case 8:
        return looped(f, x);
      case 9:
        return is_plain ? sin(x) : custom_sine(x);
      case 6:
        return solved(f, x);
      default:
        for (Tensor left = 1.3 + sin(mean(x)); left > 0; left -= 1) y = f(y);
        return y;
    }
  }

  /// For up to three iterations, or none.
  [[nodiscard]] Tensor looped(const Function& f, const Tensor& x) const {
    const auto goes_on = [](const Tensors& c) { return c[1] > 0; };
    const auto step = [&](const Tensors& c) { return Tensors{f(c[0]) + c[1], c[1] - 1}; };
    Tensors carry{x, 0.9 + 2 * sin(3 * mean(x))};
    if (!liberties_.is_plain) return while_loop(goes_on, step, carry)[0];
    while (goes_on(carry)) carry = step(carry);
    return carry[0];
  }

  static Tensor custom_sine(const Tensor& x) {
    const auto forward = [](const Tensors& in) {
      return Forward{{sin(in[0])}, [=](const Tensors& g) { return Tensors{g[0] * cos(in[0])}; }};
    };
    return custom_op("sine", {x}, forward, {.differentiable_pullback = true})[0];
  }

  /// asinh(f(x)), as a root.
  [[nodiscard]] Tensor solved(const Function& f, const Tensor& x) const {
    const Tensor y = f(x);
    if (liberties_.is_plain) return asinh(y);
    return optim::root([&](const Tensor& z) { return sinh(z) - y; }, y).x;
  }

  Tensor scanned(const Function& f, Tensor carry, const Tensor& rows) {
    const auto step = [&](const Tensor& state, const Tensor& row) {
      return std::pair(f(state + row), state * row);
    };
    const bool reverse = below(2) == 0;
    if (!liberties_.is_plain) {
      const auto [last, ys] = scan(step, carry, rows, {reverse});
      return last + ys[1];
    }
    Tensors ys(3);
    for (int k = 0; k < 3; ++k)
      std::tie(carry, ys[reverse ? 2 - k : k]) = step(carry, rows[reverse ? 2 - k : k]);
    return carry + ys[1];
  }

  /// Some tensor that broadcasts against x.
  Tensor partner(const Tensor& x) {
    for (int tries = 0; tries < 4; ++tries) {
      const Tensor y = any_value();
      bool fits = y.ndim() <= x.ndim();
      for (int axis = -1; fits && axis >= -y.ndim(); --axis)
        fits = y.size(axis) == x.size(axis) || y.size(axis) == 1;
      if (fits) return y;
    }
    return noise(x.shape(), x);
  }

  Tensor grow(const Tensor& x) {
    const int kind = below(x.is_scalar() ? 12 : 28);
    if (kind >= 12) return rearrange(kind, x, below(x.ndim()));
    const Tensor y = kind >= 5 ? partner(x) : x;
    switch (kind) {
      case 0:
        return tanh(x);
      case 1:
        return sin(x) * 1.5;
      case 2:
        return nn::gelu(x).detach();
      case 3:
        return nn::dropout(x, 0.25, !liberties_.is_mapped);
      case 4:
        return sigmoid(x) + ones_like(x);
      case 5:
      case 6:
        return x + y;
      case 7:
      case 8:
        return x * tanh(y);
      case 9:
        return x / (2 + square(y));
      case 10:
        return where(x > y + 0.1234567, x, -y);
      default:
        return unsqueeze(y - x, 0);
    }
  }

  Tensor rearrange(int kind, const Tensor& x, int axis) {
    std::vector<int> axes;
    for (int each = 0; each < x.ndim(); ++each) {
      if (below(2) == 0) axes.push_back(each);
    }
    const int64_t size = x.size(axis);
    const Tensor weight = noise({x.size(-1), 1 + below(below(2) == 0 ? 40 : 6)}, x) / x.size(-1);
    Tensor copy = x;
    switch (kind) {
      case 12:
      case 13:
        return mean(x, axes, {.keepdim = below(2) == 0});
      case 14:
        return amax(x + noise(x.shape(), x), axes);
      case 15:
        return vector_norm(x, 2, axis) / size;
      case 16:
      case 17:
        return transpose(x, axis, below(x.ndim()));
      case 18:
        return flatten(x, axis);
      case 19:
        return flip(narrow(x, axis, size / 3, size - size / 3), axis);
      case 20:
        return cat({x, cos(x)}, axis);
      case 21:
        return matmul(x, weight) + weight[0];
      case 22:
        return softmax(x, axis);
      case 23:
        return index_select(x, axis, remainder((abs(noise({3}, x)) * 99).to(i64), size));
      case 24:
        return cumsum(x, axis) / size;
      case 25:
        return x.ndim() == 2 && x.size(1) < 500 ? tanh(matmul(transpose(x), x) / x.size(0))
                                                : contiguous(x);
      case 26:
        return nn::layer_norm(x, {x.size(-1)}, {}, {}, 0.1);
      default:
        copy.set({0}, square(x[-1]));
        return copy;
    }
  }

  std::mt19937 random_;
  Tensors values_;
  Liberties liberties_;
};

}  // namespace reel::test
