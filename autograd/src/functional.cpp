#include <reel/detail/backward.h>
#include <reel/detail/checks.h>
#include <reel/detail/thread_state.h>
#include <reel/functional.h>
#include <reel/grad.h>
#include <reel/ops.h>

namespace reel {
namespace {

using namespace detail;

Tensor root_for(const char* op, const Tensor& x) {
  require_floating(op, x);
  return fresh_root(x);
}

Tensor taped_value(const char* op, const Function& f, const Tensor& x) {
  if (!f) fail(op, "the function is empty");
  const Scoped taping(modes.recording, true);
  Tensor y = f(x);
  if (!y.defined()) fail(op, "the function returned an undefined tensor");
  if (!is_floating(y.dtype())) fail(op, "the function must return f32 or f64, got ", y.dtype());
  return y;
}

Tensor fitted(const char* op, const char* what, const Tensor& vector, const Tensor& like) {
  require_shape(op, what, vector, like.shape());
  return join_device(vector, like.device()).to(like.dtype());
}

/// One evaluation of a function, and its products with the Jacobian there.
class Linearization {
 public:
  Linearization(const char* op, const Function& f, const Tensor& x)
      : op_(op), x_(root_for(op, x)), y_(taped_value(op, f, x_)), pass_(op, y_, {&x_, 1}) {}

  [[nodiscard]] Tensor value() const { return stays_taped({}) ? y_ : y_.detach(); }
  [[nodiscard]] bool is_opaque() const { return pass_.is_opaque(); }

  [[nodiscard]] Tensor pull(const Tensor& cotangent, bool again = false) const {
    const Tensor seed = fitted(op_, "the cotangent", cotangent, y_);
    return pass_.gradients(seed, {again, stays_taped(seed)})[0];
  }

  /// A pullback is linear in its cotangent, and its derivative in that is the pushforward.
  [[nodiscard]] Tensor push(const Tensor& tangent) {
    const Tensor seed = fitted(op_, "the tangent", tangent, x_);
    if (!transposed_) {
      cotangent_ = fresh_root(zeros_like(y_));
      pulled_ = pass_.gradients(cotangent_, {.create_graph = true})[0];
      transposed_.emplace(op_, pulled_, std::span(&cotangent_, 1));
    }
    return transposed_->gradients(seed, {true, stays_taped(seed)})[0];
  }

 private:
  [[nodiscard]] bool stays_taped(const Tensor& seed) const {
    return modes.recording && (pass_.depends_on_others() || seed.requires_grad());
  }

  const char* op_;
  Tensor x_, y_, cotangent_, pulled_;
  Backward pass_;
  std::optional<Backward> transposed_;
};

ValueAndDerivative value_and_gradient(const char* op, const Function& f, const Tensor& x) {
  const Linearization at_x(op, f, x);
  return {at_x.value(), at_x.pull(unit_seed(op, at_x.value()))};
}

Function gradient_of(const char* op, const Function& f) {
  return [op, &f](const Tensor& x) { return value_and_gradient(op, f, x).derivative; };
}

Tensor jacobian_of(const char* op, const Function& f, const Tensor& x) {
  Linearization at_x(op, f, x);
  const Tensor y = at_x.value();
  if (y.ndim() + x.ndim() > max_rank) fail_rank(op, y.shape().size() + x.shape().size());
  const Shape shape = sub_shape(y.shape(), 0, y.ndim(), x.shape());
  if (y.empty() || x.empty()) return zeros(shape, x.dtype(), x.device());
  const bool by_rows = y.numel() <= x.numel() || at_x.is_opaque();
  const Tensor& seeded = by_rows ? y : x;
  Tensors lines;
  for (int64_t at = 0; at < seeded.numel(); ++at) {
    Tensor unit = zeros({seeded.numel()}, seeded.dtype(), seeded.device());
    unit.set({at}, 1);
    unit = reshape(unit, seeded.shape());
    lines.push_back(flatten(by_rows ? at_x.pull(unit, true) : at_x.push(unit)));
  }
  return reshape(stack(lines, by_rows ? 0 : 1), shape).to(x.device()).to(x.dtype());
}

}  // namespace

ValueAndDerivative value_and_grad(const Function& f, const Tensor& x) {
  return value_and_gradient("value_and_grad", f, x);
}

ValueAndDerivative vjp(const Function& f, const Tensor& x, const Tensor& cotangent) {
  const Linearization at_x("vjp", f, x);
  return {at_x.value(), at_x.pull(cotangent)};
}

ValueAndDerivative jvp(const Function& f, const Tensor& x, const Tensor& tangent) {
  Linearization at_x("jvp", f, x);
  return {at_x.value(), at_x.push(tangent)};
}

Tensor hvp(const Function& f, const Tensor& x, const Tensor& v) {
  const Linearization at_x("hvp", gradient_of("hvp", f), x);
  return at_x.pull(fitted("hvp", "v", v, x));
}

Tensor jacobian(const Function& f, const Tensor& x) { return jacobian_of("jacobian", f, x); }

Tensor hessian(const Function& f, const Tensor& x) {
  return jacobian_of("hessian", gradient_of("hessian", f), x);
}

}  // namespace reel
