#include <numbers>

#include <algorithm>
#include <cmath>

#include "table.h"

namespace reel::test {
namespace {

using Terms = std::function<double(int64_t)>;

/// `value` among n terms, scaled to mean 0 and variance 1.
double normalized(double value, int64_t n, const Terms& term) {
  const double mean = total(n, term) / static_cast<double>(n);
  const double variance =
      total(n, [&](int64_t k) { return std::pow(term(k) - mean, 2); }) / static_cast<double>(n);
  return (value - mean) / std::sqrt(variance + 1e-5);
}

double log_share(double value, int64_t n, const Terms& term) {
  return value - std::log(total(n, [&](int64_t k) { return std::exp(term(k)); }));
}

double causal_attention(Inputs x, Index i) {
  const Terms score = [&](int64_t key) {
    return total(4, [&](int64_t k) { return x[0](i[0], i[1], k) * x[1](i[0], key, k); }) / 2;
  };
  return total(i[1] + 1, [&](int64_t key) {
    return std::exp(log_share(score(key), i[1] + 1, score)) * x[2](i[0], key, i[2]);
  });
}

/// With a stride of 2 and a padding of 1.
double transposed_convolution(Inputs x, Index i) {
  return x[2](i[1]) + total(8, [&](int64_t k) {
           return x[0](i[0], k / 4, k / 2 % 2, k % 2) *
                  x[1](k / 4, i[1], i[2] + 1 - 2 * (k / 2 % 2), i[3] + 1 - 2 * (k % 2));
         });
}

double window_maximum(Inputs x, Index i) {
  const auto at = [&](int k) { return x[0](i[0], i[1], i[2] + k / 2, i[3] + k % 2); };
  return std::max({at(0), at(1), at(2), at(3)});
}

Tensor labels(const Tensor& like) { return tensor({2, 0, -100}).to(like.device()); }

}  // namespace

/// The angle of k / n of a circle.
static double turn(int64_t k, double n) {
  return 2 * std::numbers::pi * static_cast<double>(k) / n;
}

// clang-format off
#define ALONG(...) [&](int64_t k) { return __VA_ARGS__; }

std::vector<OpCase> layer_cases() {
  using namespace nn;
  return {
    {"linear", {{2, 2, 3}, {2, 3}, {2}}, {2, 2, 2}, OP(linear(x[0], x[1], x[2])), REF(x[2](i[2]) + total(3, ALONG(x[0](i[0], i[1], k) * x[1](i[2], k)))), 1},
    {"conv1d", {{2, 2, 5}, {2, 1, 2}}, {2, 2, 3}, OP(conv1d(x[0], x[1], {}, {.dilation = 2, .groups = 2})),
     REF(total(2, ALONG(x[0](i[0], i[1], i[2] + 2 * k) * x[1](i[1], 0, k)))), 1},
    {"conv2d", {{2, 2, 3, 3}, {2, 2, 2, 2}, {2}}, {2, 2, 2, 3}, OP(conv2d(x[0], x[1], x[2], {.stride = {2, 1}, .padding = 1, .dilation = {1, 2}})),
     REF(x[2](i[1]) + total(8, ALONG(x[0](i[0], k / 4, 2 * i[2] - 1 + k / 2 % 2, i[3] - 1 + 2 * (k % 2)) * x[1](i[1], k / 4, k / 2 % 2, k % 2)))), 1},
    {"conv_transpose2d", {{2, 2, 2, 2}, {2, 2, 3, 3}, {2}}, {2, 2, 3, 3}, OP(conv_transpose2d(x[0], x[1], x[2], {.stride = 2, .padding = 1})), transposed_convolution, 1},
    {"conv3d", {{2, 2, 3, 2, 1}, {2, 2, 2, 2, 1}}, {2, 2, 2, 1, 1}, OP(conv3d(x[0], x[1], {}, {.stride = 2, .padding = {1, 0, 0}})),
     REF(total(8, ALONG(x[0](i[0], k / 4, 2 * i[2] - 1 + k / 2 % 2, k % 2, 0) * x[1](i[1], k / 4, k / 2 % 2, k % 2, 0)))), 1},
    {"max_pool3d", {{2, 1, 2, 1, 2}}, {2, 1, 1, 1, 1}, OP(max_pool3d(x[0], {2, 1, 2})),
     REF(std::max({x[0](i[0], 0, 0, 0, 0), x[0](i[0], 0, 0, 0, 1), x[0](i[0], 0, 1, 0, 0), x[0](i[0], 0, 1, 0, 1)})), 1},
    {"grid_sample", {{2, 2, 2, 2}, {2, 1, 2, 2}}, {2, 2, 1, 2}, OP(grid_sample(x[0], x[1] / 4, {.align_corners = true})),
     REF(total(4, ALONG(x[0](i[0], i[1], k / 2, k % 2) * (4 + (k < 2 ? -1 : 1) * x[1](i[0], 0, i[3], 1)) * (4 + (k % 2 * 2 - 1) * x[1](i[0], 0, i[3], 0)))) / 64), 2},
    {"fft", {{2, 3}, {2, 3}}, {2, 3}, OP(fft({x[0], x[1]}).imag), REF(total(3, ALONG(x[1](i[0], k) * std::cos(turn(k * i[1], 3)) - x[0](i[0], k) * std::sin(turn(k * i[1], 3))))), 2},
    {"ifft", {{2, 4}, {2, 4}}, {2, 4}, OP(ifft({x[0], x[1]}).real), REF(total(4, ALONG(x[0](i[0], k) * std::cos(turn(k * i[1], 4)) - x[1](i[0], k) * std::sin(turn(k * i[1], 4)))) / 4), 2},
    {"rfft", {{2, 6, 2}}, {2, 4, 2}, OP(rfft(x[0], 1).real), REF(total(6, ALONG(x[0](i[0], k, i[2]) * std::cos(turn(k * i[1], 6))))), 1},
    {"irfft", {{2, 3}, {2, 3}}, {2, 5}, OP(irfft({x[0], x[1]}, 5)),
     REF(total(3, ALONG((k == 0 ? 0.2 : 0.4) * (x[0](i[0], k) * std::cos(turn(k * i[1], 5)) - x[1](i[0], k) * std::sin(turn(k * i[1], 5)))))), 2},
    {"stft", {{2, 7}, {4}}, {2, 3, 2}, OP(stft(x[0], 4, {3, x[1] + 0, false}).real), REF(total(4, ALONG(x[0](i[0], 3 * i[2] + k) * x[1](k) * std::cos(turn(k * i[1], 4))))), 1},
    {"ctc_loss", {{2, 1, 2}}, {}, OP(ctc_loss(x[0], ones({1, 1}, i64), full({1}, 2, i64), ones({1}, i64))),
     REF(-std::log(total(3, ALONG(std::exp(x[0](0, 0, (k + 1) / 2) + x[0](1, 0, (k + 1) % 2))))))},
    {"max_pool2d", {{2, 2, 3, 3}}, {2, 2, 2, 2}, OP(max_pool2d(x[0], 2, {.stride = 1})), window_maximum, 1},
    {"max_pool1d", {{2, 2, 4}}, {2, 2, 2}, OP(max_pool1d(x[0], 2)), REF(std::max(x[0](i[0], i[1], 2 * i[2]), x[0](i[0], i[1], 2 * i[2] + 1))), 1},
    {"avg_pool2d", {{2, 2, 3, 3}}, {2, 2, 2, 2}, OP(avg_pool2d(x[0], 2, {.padding = 1})), REF(total(4, ALONG(x[0](i[0], i[1], 2 * i[2] - 1 + k / 2, 2 * i[3] - 1 + k % 2))) / 4), 1},
    {"avg_pool1d", {{2, 2, 4}}, {2, 2, 2}, OP(avg_pool1d(x[0], 2)), REF(total(2, ALONG(x[0](i[0], i[1], 2 * i[2] + k))) / 2), 1},
    {"adaptive_avg_pool2d", {{2, 2, 3, 3}}, {2, 2, 2, 2}, OP(adaptive_avg_pool2d(x[0], 2)), REF(total(4, ALONG(x[0](i[0], i[1], i[2] + k / 2, i[3] + k % 2))) / 4), 1},
    {"batch_norm", {{3, 2, 2}, {2}, {2}}, {3, 2, 2}, OP(batch_norm(x[0], {}, {}, x[1], x[2], {.training = true})),
     REF(normalized(x[0].at(i), 6, ALONG(x[0](k / 2, i[1], k % 2))) * x[1](i[1]) + x[2](i[1])), 1},
    {"layer_norm", {{2, 4}, {4}, {4}}, {2, 4}, OP(layer_norm(x[0], 4, x[1], x[2])), REF(normalized(x[0].at(i), 4, ALONG(x[0](i[0], k))) * x[1].at(i) + x[2].at(i)), 1},
    {"group_norm", {{2, 4, 2}, {4}}, {2, 4, 2}, OP(group_norm(x[0], 2, x[1])), REF(normalized(x[0].at(i), 4, ALONG(x[0](i[0], i[1] / 2 * 2 + k / 2, k % 2))) * x[1](i[1])), 1},
    {"instance_norm", {{2, 2, 4}, {2}}, {2, 2, 4}, OP(instance_norm(x[0], x[1])), REF(normalized(x[0].at(i), 4, ALONG(x[0](i[0], i[1], k))) * x[1](i[1])), 1},
    {"normalize", {{2, 2}}, {2, 2}, OP(normalize(x[0])), REF(x[0].at(i) / std::hypot(x[0](i[0], 0), x[0](i[0], 1))), 1},
    {"glu", {{2, 4}}, {2, 2}, OP(glu(x[0])), REF(x[0].at(i) / (1 + std::exp(-x[0](i[0], i[1] + 2)))), 1},
    {"prelu", {{2, 3, 2}, {3}}, {2, 3, 2}, OP(prelu(x[0], x[1])), REF(x[0].at(i) * (x[0].at(i) > 0 ? 1 : x[1](i[1]))), 1},
    {"reflect", {{2, 3}}, {2, 6}, OP(pad(x[0], {2, 1}, PadMode::reflect)), REF(x[0](i[0], i[1] == 5 ? 1 : std::abs(i[1] - 2))), 1},
    {"circular", {{2, 3}}, {2, 6}, OP(pad(x[0], {2, 1}, PadMode::circular)), REF(x[0](i[0], (i[1] + 1) % 3)), 1},
    {"interpolate", {{2, 1, 2}}, {2, 1, 4}, OP(interpolate(x[0], {.size = 4, .mode = Interpolation::linear, .align_corners = true})),
     REF(x[0](i[0], 0, 0) + (x[0](i[0], 0, 1) - x[0](i[0], 0, 0)) * static_cast<double>(i[2]) / 3), 1},
    {"conv_same", {{2, 1, 4}, {1, 1, 4}}, {2, 1, 4}, OP(conv1d(x[0], x[1], {}, {.padding = "same"})), REF(total(4, ALONG(x[0](i[0], 0, i[2] - 1 + k) * x[1](0, 0, k)))), 1},
    {"conv_transpose1d", {{2, 1, 2}, {1, 1, 2}}, {2, 1, 4}, OP(conv_transpose1d(x[0], x[1], {}, {.stride = 2})), REF(x[0](i[0], 0, i[2] / 2) * x[1](0, 0, i[2] % 2)), 1},
    {"rms_norm", {{2, 4}, {4}}, {2, 4}, OP(rms_norm(x[0], 4, x[1], 0.1)), REF(x[0].at(i) * x[1].at(i) / std::sqrt(total(4, ALONG(std::pow(x[0](i[0], k), 2))) / 4 + 0.1)), 1},
    {"embedding", {{3, 2}}, {3, 2}, OP(embedding(clamp(labels(x[0]), 0), x[0])), REF(x[0](i[0] == 0 ? 2 : 0, i[1]))},
    {"scaled_dot_product_attention", {{2, 3, 4}, {2, 3, 4}, {2, 3, 2}}, {2, 3, 2}, OP(scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true})), causal_attention, 3},
    {"nll_loss", {{3, 4}}, {}, OP(nll_loss(x[0], labels(x[0]))), REF(-(x[0](0, 2) + x[0](1, 0)) / 2)},
    {"cross_entropy", {{3, 4}}, {}, OP(cross_entropy(x[0], labels(x[0]))), REF(-(log_share(x[0](0, 2), 4, ALONG(x[0](0, k))) + log_share(x[0](1, 0), 4, ALONG(x[0](1, k)))) / 2)},
    {"cross_entropy_soft", {{2, 3}, {2, 3}}, {2}, OP(cross_entropy(x[0], x[1], {.reduction = Reduction::none, .label_smoothing = 0.3})),
     REF(-total(3, [&](int64_t c) { return (0.7 * x[1](i[0], c) + 0.1) * log_share(x[0](i[0], c), 3, ALONG(x[0](i[0], k))); })), 2, 0.1, 1},
  };
}
// clang-format on

}  // namespace reel::test
