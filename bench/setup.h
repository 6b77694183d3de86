// The data, the models and the two forms of a workload, as peers/README.md defines them.
#pragma once

#include <cmath>
#include <memory>

#include "workloads.h"

namespace bench {

using namespace reel;

/// One element for each row-major index, from its hash.
Tensor generated(uint32_t seed, const Shape& shape, const auto& element_of) {
  uint32_t count = 1;
  for (const int64_t size : shape) count *= static_cast<uint32_t>(size);
  const auto at = [&](uint32_t index) {
    uint32_t h = index + seed * 0x9E3779B9U;
    h = (h ^ (h >> 16)) * 0x7FEB352DU;
    h = (h ^ (h >> 15)) * 0x846CA68BU;
    return element_of(h ^ (h >> 16));
  };
  return tensor(std::views::iota(0U, count) | std::views::transform(at), shape);
}

template <class T = float>
Tensor uniform(uint32_t seed, const Shape& shape, double low, double high, Device device) {
  const auto scaled = [=](uint32_t h) {
    return static_cast<T>(low + (high - low) * ((h >> 8) / 0x1p24));
  };
  return generated(seed, shape, scaled).to(device);
}

inline Tensor labels(uint32_t seed, const Shape& shape, uint32_t classes, Device device) {
  return generated(seed, shape, [=](uint32_t h) { return int64_t{h % classes}; }).to(device);
}

/// Gives the parameter at position k the values of seed 100 + k. The first `tables` are
/// embeddings; the rest come in pairs of a weight and a bias, and norms keep theirs.
inline void initialize(nn::Module& net, DType dtype, Device device, uint32_t tables = 0) {
  net.to(dtype);
  const std::vector<Variable> all = net.parameters();
  for (uint32_t k = 0; k < all.size(); ++k) {
    const Variable& weight = all[k < tables ? k : k - k % 2];
    if (weight.ndim() == 1) continue;
    const double bound = k < tables ? 1 : 1 / std::sqrt(weight[0].numel());
    all[k].assign(uniform<double>(100 + k, all[k].shape(), -bound, bound, cpu));
  }
  net.to(device);
}

template <class Activation>
std::shared_ptr<nn::Sequential> mlp(const std::vector<int64_t>& widths, DType dtype,
                                    Device device) {
  auto net = std::make_shared<nn::Sequential>();
  for (size_t k = 1; k < widths.size(); ++k) {
    if (k > 1) net->push_back(Activation());
    net->push_back(nn::Linear(widths[k - 1], widths[k]));
  }
  initialize(*net, dtype, device);
  return net;
}

inline Tensor rosenbrock(const Tensor& x) {
  const Tensor a = x[slice(0, {}, 2)], b = x[slice(1, {}, 2)];
  return sum(100 * square(b - square(a)) + square(1 - a));
}

/// Builds the case around `functions` as they are, or compiled.
Case with(Setting setting, const auto& build, const auto&... functions) {
  if (setting.mode == Mode::eager) return build(functions...);
  return build(compile(
      functions, {.strict = true,
                  .fixed = setting.mode != Mode::checked,
                  .precision = setting.mode == Mode::bf16 ? Precision::bf16 : Precision::full})...);
}

inline Tensor joined_flat(Tensors parts) {
  for (Tensor& part : parts) part = flatten(part);
  return cat(parts);
}

/// A unit brings the results of `run` to the host. The check is the digest of the last ones.
Case digested(const auto& run, const auto&... data) {
  const auto last = std::make_shared<Tensors>();
  const auto unit = [=] {
    last->clear();
    for (const Tensor& result : run(data...)) last->push_back(result.to(cpu));
    return 0.0;
  };
  const auto digest = [=](double /*last*/) {
    const Tensor all = joined_flat(*last).to(f64);
    return (vector_norm(all) + dot(all, uniform<double>(9, all.shape(), -1, 1, cpu))).item();
  };
  return Case{unit, [] {}, digest};
}

Case with_digest(Setting setting, const auto& job, const auto&... data) {
  return with(setting, [&](const auto& run) { return digested(run, data...); }, job);
}

}  // namespace bench
