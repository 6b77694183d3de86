#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/nn/init.h>
#include <reel/ops.h>

#include <cmath>

namespace reel::nn {

NoInit::NoInit() : before_(std::exchange(detail::modes.skips_init, true)) {}
NoInit::~NoInit() { detail::modes.skips_init = before_; }

}  // namespace reel::nn

namespace reel::nn::init {
namespace {

using namespace detail;

Tensor blank(const Shape& shape) { return broadcast_to("init", zeros({}), shape); }

double fan_of(const char* op, const Shape& shape, Fan fan) {
  if (shape.size() < 2) fail(op, "needs a shape of rank 2 or more, got ", shape);
  const int64_t field = count_of(op, sub_shape(shape, 2, rank_of(shape)));
  return static_cast<double>(field) * static_cast<double>(shape[fan == Fan::in ? 1 : 0]);
}

double xavier_deviation(const char* op, const Shape& shape, double gain) {
  return gain * std::sqrt(2 / (fan_of(op, shape, Fan::in) + fan_of(op, shape, Fan::out)));
}

Tensor uniform_with_deviation(const Shape& shape, double deviation) {
  return uniform(shape, -std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

}  // namespace

Tensor uniform(const Shape& shape, double low, double high) {
  return modes.skips_init ? blank(shape) : rand(shape) * (high - low) + low;
}

Tensor normal(const Shape& shape, double mean, double deviation) {
  if (modes.skips_init) return blank(shape);
  Tensor draws = randn(shape) * deviation;
  return mean == 0 ? std::move(draws) : std::move(draws) + mean;
}

Tensor xavier_uniform(const Shape& shape, double gain) {
  return uniform_with_deviation(shape, xavier_deviation("xavier_uniform", shape, gain));
}

Tensor xavier_normal(const Shape& shape, double gain) {
  const double deviation = xavier_deviation("xavier_normal", shape, gain);
  return normal(shape, 0, deviation);
}

Tensor kaiming_uniform(const Shape& shape, KaimingOptions options) {
  const double fan = fan_of("kaiming_uniform", shape, options.mode);
  return uniform_with_deviation(shape, options.gain / std::sqrt(fan));
}

Tensor kaiming_normal(const Shape& shape, KaimingOptions options) {
  const double fan = fan_of("kaiming_normal", shape, options.mode);
  return normal(shape, 0, options.gain / std::sqrt(fan));
}

// Shifted Cholesky QR (Fukaya et al. 2020). R has a positive diagonal, so Q is uniformly random.
Tensor orthogonal(const Shape& shape, double gain) {
  const auto columns = static_cast<int64_t>(fan_of("orthogonal", shape, Fan::in));
  if (modes.skips_init) return blank(shape);
  const int64_t few = std::min(shape[0], columns), many = std::max(shape[0], columns);
  Tensor q = randn({few, many}, f64);
  for (const double shift : {1e-12 * static_cast<double>(q.numel()), 0.0, 0.0}) {
    q = solve_triangular(
        cholesky(matmul(q, transpose(q)) + shift * eye(few, f64), {.check = false}), q, {});
  }
  return contiguous(reshape((shape[0] == few ? q : transpose(q)) * gain, shape)).to(f32);
}

}  // namespace reel::nn::init
