// The workloads' data and formulas, over any number type.
#pragma once

#include "harness.h"

namespace peer {

inline const Workload scalar_chain{"scalar_chain", 10, 0.00117826454266771, 1e-9},
    armijo{"armijo", 1, 20.2555303092, 1e-6}, mlp_tiny{"mlp_tiny", 100, 0.3809507, 1e-4},
    infer_one{"infer_one", 1000, -0.06372512, 1e-4}, fit_3{"fit_3", 1, 255.7433407053, 1e-9},
    fit_8{"fit_8", 1, 1298.7892722, 1e-9}, fit_dense{"fit_dense", 1, 0.3185888419893, 1e-9},
    fit_sparse{"fit_sparse", 1, 0.05340830460462, 1e-9};

/// Rosenbrock's function of n variables, down to 1e-10.
inline Workload lbfgs_of(int n) { return {"lbfgs_" + std::to_string(n), 1, 0, 0, 1e-10}; }
inline constexpr int lbfgs_sizes[] = {2, 100, 10000}, lbfgs_history = 10;

template <class T>
T chain(const T& x) {
  using std::sin, std::tanh;
  T y = x;
  for (int k = 0; k < 250; ++k) y = tanh(sin(y * 1.001) + 1e-4);
  return y;
}

template <class T>
T rosenbrock(const T* x, int n) {
  T total = 0.0;
  for (int j = 0; j < n; j += 2) {
    const T u = x[j + 1] - x[j] * x[j], v = 1.0 - x[j];
    total += 100.0 * u * u + v * v;
  }
  return total;
}

inline double rosenbrock_by_hand(const double* __restrict x, double* __restrict g, int n) {
  double total = 0;
  for (int j = 0; j < n; j += 2) {
    const double u = x[j + 1] - x[j] * x[j], v = 1 - x[j];
    total += 100 * u * u + v * v;
    g[j] = -400 * u * x[j] - 2 * v;
    g[j + 1] = 200 * u;
  }
  return total;
}

inline Vector rosenbrock_start(int n) {
  Vector x = uniform(100, n, -0.1, 0.1);
  for (int j = 0; j < n; ++j) x[j] += j % 2 ? 1 : -1.2;
  return x;
}

/// The unit of `armijo`. `with_gradient(x, g)` and `value(x)` take pointers and return f.
template <class WithGradient, class Value>
double descend(const Vector& start, WithGradient&& with_gradient, Value&& value) {
  constexpr int n = 100;
  alignas(64) double x[n], g[n], trial[n];
  std::copy_n(start.data(), n, x);
  double height = 0;
  for (int iteration = 0; iteration < 200; ++iteration) {
    const double f = with_gradient(x, g);
    double slope = 0, t = 1;
    for (int j = 0; j < n; ++j) slope += g[j] * g[j];
    for (int k = 0; k < 50; ++k, t /= 2) {
      for (int j = 0; j < n; ++j) trial[j] = x[j] - t * g[j];
      height = value(trial);
      if (height <= f - 1e-4 * t * slope) break;
    }
    std::copy_n(trial, n, x);
  }
  return height;
}

inline double plain_value(const double* x) { return rosenbrock(x, 100); }

/// W [out, in] and b [out] of each layer in turn.
inline std::vector<std::vector<float>> mlp_parameters(const std::vector<int>& widths) {
  std::vector<std::vector<float>> all;
  for (size_t k = 1; k < widths.size(); ++k) {
    const double s = 1 / std::sqrt(widths[k - 1]);
    all.push_back(uniform<float>(100 + all.size(), widths[k] * widths[k - 1], -s, s));
    all.push_back(uniform<float>(100 + all.size(), widths[k], -s, s));
  }
  return all;
}

/// The model of NIST's Chwirut2.
struct Decay {
  static constexpr int parameters = 3, points = 100;
  static constexpr double truth[] = {0.17, 0.005, 0.012}, start[] = {0.1, 0.01, 0.02};
  static constexpr double first = 0.5, last = 6, noise = 3;
  template <class P, class X>
  static auto at(const P& p, const X& x) {
    using std::exp;
    return exp(-p[0] * x) / (p[1] + p[2] * x);
  }
};

/// The model of NIST's Gauss1.
struct Peaks {
  static constexpr int parameters = 8, points = 250;
  static constexpr double truth[] = {98.8, 0.0105, 100.5, 67.5, 23.1, 72, 179, 18.4},
                          start[] = {97, 0.009, 100, 65, 20, 70, 178, 16.5};
  static constexpr double first = 1, last = 250, noise = 4;
  template <class P, class X>
  static auto at(const P& p, const X& x) {
    using std::exp;
    const auto u = (x - p[3]) / p[4], v = (x - p[6]) / p[7];
    return p[0] * exp(-p[1] * x) + p[2] * exp(-u * u) + p[5] * exp(-v * v);
  }
};

template <class Model>
struct Curve {
  Vector x, y = uniform(1, Model::points, -Model::noise, Model::noise);
  Vector start{Model::start, Model::start + Model::parameters};
  Curve() {
    for (int i = 0; i < Model::points; ++i) {
      x.push_back(Model::first + (Model::last - Model::first) * i / (Model::points - 1));
      y[i] += Model::at(Model::truth, x[i]);
    }
  }
};

/// Residuals tanh(A p) - y, from p = 0.
struct Dense {
  static constexpr int parameters = 100, points = 500;
  Vector a = uniform(1, points* parameters, -0.3, 0.3), y = uniform(2, points, -0.05, 0.05);
  Dense() {
    const Vector truth = uniform(3, parameters, -1, 1);
    for (int i = 0; i < points; ++i) {
      double z = 0;
      for (int j = 0; j < parameters; ++j) z += a[i * parameters + j] * truth[j];
      y[i] += std::tanh(z);
    }
  }
};

/// A 10 by 10 grid of points in the plane. Residuals: 261 measured distances between neighbours,
/// and 0.1 (p - start) for each of the 200 coordinates.
struct Survey {
  static constexpr int side = 10, parameters = 2 * side * side;
  static constexpr double pull = 0.1;
  std::vector<int64_t> from, to;
  Vector lengths, start = uniform(1, parameters, -0.25, 0.25);
  Survey() {
    const Vector noise = uniform(2, 3 * side * side, -0.02, 0.02);
    for (int k = 0; k < side * side; ++k) {
      const int row = k / side, column = k % side;
      start[2 * k] += row;
      start[2 * k + 1] += column;
      for (const auto& [down, right] : {std::pair(0, 1), {1, 0}, {1, 1}}) {
        if (row + down == side || column + right == side) continue;
        from.push_back(k);
        to.push_back(k + down * side + right);
        lengths.push_back(std::hypot(down, right) + noise[lengths.size()]);
      }
    }
  }
};

}  // namespace peer
