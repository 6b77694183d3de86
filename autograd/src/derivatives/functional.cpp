#include <reel/detail/thread_state.h>
#include <reel/functional.h>
#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/jacobians.h>
#include <reel/internal/observer.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include <algorithm>
#include <mutex>

#include "tape/compound_op.h"

namespace reel {
namespace {

using namespace detail;

Tensors roots_for(const char* op, std::span<const Tensor> inputs) {
  if (inputs.empty()) fail(op, "needs at least one input");
  Tensors roots;
  roots.reserve(inputs.size());
  for (const Tensor& x : inputs) {
    require_floating(op, x);
    roots.push_back(fresh_root(x));
  }
  return roots;
}

Tensor called(const Function& f, const Tensors& inputs) { return f(inputs[0]); }
Tensor called(const FunctionOfList& f, const Tensors& inputs) { return f(inputs); }

Tensor taped_value(const char* op, const auto& f, const Tensors& inputs) {
  if (!f) fail(op, "the function is empty");
  const Scoped taping(modes.taping, true);
  Tensor y = called(f, inputs);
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
  Linearization(const char* op, const auto& f, std::span<const Tensor> inputs)
      : op_(op),
        roots_(roots_for(op, inputs)),
        y_(taped_value(op, f, roots_)),
        pass_(op, y_, roots_) {}
  Linearization(const Linearization&) = delete;
  Linearization& operator=(const Linearization&) = delete;

  /// Whether something outside may take a gradient through its results.
  [[nodiscard]] bool is_on_tape() const { return modes.taping && pass_.depends_on_others(); }
  [[nodiscard]] Transparency transparency() const { return pass_.transparency(); }
  [[nodiscard]] const Tensor& input() const { return roots_[0]; }
  [[nodiscard]] const Tensor& output() const { return y_; }
  [[nodiscard]] Tensor value() const { return is_on_tape() ? y_ : y_.detach(); }

  [[nodiscard]] Tensors pull(const Tensor& cotangent) const {
    const Tensor seed = fitted(op_, "the cotangent", cotangent, y_);
    return pass_.gradients(seed, {false, is_on_tape() || (modes.taping && seed.requires_grad())});
  }

  [[nodiscard]] Tensor jacobian() const {
    return contiguous(jacobian_over(pass_, y_, roots_[0], is_on_tape()));
  }

  [[nodiscard]] Tensor push(std::span<const Tensor> tangents) const {
    if (tangents.size() != roots_.size()) {
      fail(op_, "needs a tangent for each of ", roots_.size(), " inputs, got ", tangents.size());
    }
    Tensors seeds;
    for (const Tensor& tangent : tangents)
      seeds.push_back(fitted(op_, "the tangent", tangent, roots_[seeds.size()]));
    const bool is_taped =
        is_on_tape() || (modes.taping && std::ranges::any_of(seeds, &Tensor::requires_grad));
    const Tensor result = pass_.tangents(seeds, is_taped)[0];
    return result.defined() ? result : zeros_like(y_);
  }

 private:
  const char* op_;
  Tensors roots_;
  Tensor y_;
  Subtape pass_;
};

ValueAndDerivatives pulled(const char* op, const auto& f, std::span<const Tensor> inputs,
                           const Tensor* cotangent) {
  const Linearization at(op, f, inputs);
  return {at.value(), at.pull(cotangent ? *cotangent : unit_seed(op, at.output()))};
}

ValueAndDerivative first_of(ValueAndDerivatives all) {
  return {std::move(all.value), std::move(all.derivatives[0])};
}

Function gradient_of(const char* op, const Function& f) {
  return [op, &f](const Tensor& x) { return first_of(pulled(op, f, {&x, 1}, nullptr)).derivative; };
}

/// Under so few rows or columns, the tape of a Jacobian is small.
constexpr int64_t least_deferred_passes = 4;

/// The tape of a Jacobian's passes is large, and mostly nobody asks for it. This stands in its
/// place, and takes the passes again when somebody does.
class DeferredPasses final : public CompoundOp {
 public:
  explicit DeferredPasses(std::shared_ptr<const Linearization> at) : at_(std::move(at)) {}

  [[nodiscard]] std::string name() const override { return "jacobian"; }
  [[nodiscard]] Transparency transparency() const override { return at_->transparency(); }
  Tensors pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) override {
    return tape(entry).pull_back(std::move(gradients), needed, true);
  }
  Tensors push_forward(Entry& entry, const Tensors& tangents) override {
    return tape(entry).push_forward(tangents);
  }

 private:
  /// A taped derivative gets passes of its own, since a later pass through it releases them.
  InnerTape tape(Entry& entry) {
    const std::lock_guard lock(mutex_);
    const Unobserved unobserved;
    const bool is_given_away = modes.taping;
    const Scoped taping(modes.taping, true);
    if (!tape_) tape_ = {{at_->jacobian()}, {entry.inputs(), entry.inputs() + entry.input_count}};
    return is_given_away ? *std::exchange(tape_, {}) : *tape_;
  }

  std::shared_ptr<const Linearization> at_;
  std::mutex mutex_;
  std::optional<InnerTape> tape_;
};

Tensor jacobian_with_deferred_tape(const std::shared_ptr<const Linearization>& at) {
  Tensor matrix;
  {
    const NoGrad no_grad;
    matrix = at->jacobian();
  }
  project(tape_compound(std::make_shared<DeferredPasses>(at),
                        entries_around(at->output(), at->input())),
          0, matrix);
  return matrix;
}

Tensor jacobian_of(const char* op, const Function& f, const Tensor& x) {
  const auto at = std::make_shared<const Linearization>(op, f, std::span(&x, 1));
  const Tensor& y = at->output();
  if (y.ndim() + x.ndim() > max_rank) fail_rank(op, y.shape().size() + x.shape().size());
  const Shape shape = sub_shape(y.shape(), 0, y.ndim(), x.shape());
  if (y.empty() || x.empty()) return zeros(shape, x.dtype(), x.device());
  // A tracer must see the tape. It drops what nobody uses by itself.
  const bool defers =
      at->is_on_tape() && !is_observed() && std::min(x.numel(), y.numel()) >= least_deferred_passes;
  return reshape(defers ? jacobian_with_deferred_tape(at) : at->jacobian(), shape)
      .to(x.device())
      .to(x.dtype());
}

ValueAndDerivative pushed(const auto& f, std::span<const Tensor> inputs,
                          std::span<const Tensor> tangents) {
  const Linearization at("jvp", f, inputs);
  return {at.value(), at.push(tangents)};
}

}  // namespace

ValueAndDerivatives detail::vjp_of_list(const FunctionOfList& f, const Tensors& inputs,
                                        const Tensor* cotangent) {
  return pulled(cotangent ? "vjp" : "value_and_grad", f, inputs, cotangent);
}

ValueAndDerivative detail::jvp_of_list(const FunctionOfList& f, const Tensors& inputs,
                                       const Tensors& tangents) {
  return pushed(f, inputs, tangents);
}

ValueAndDerivative value_and_grad(const Function& f, const Tensor& x) {
  return first_of(pulled("value_and_grad", f, {&x, 1}, nullptr));
}

ValueAndDerivative vjp(const Function& f, const Tensor& x, const Tensor& cotangent) {
  return first_of(pulled("vjp", f, {&x, 1}, &cotangent));
}

ValueAndDerivative jvp(const Function& f, const Tensor& x, const Tensor& tangent) {
  return pushed(f, {&x, 1}, {&tangent, 1});
}

Tensor hvp(const Function& f, const Tensor& x, const Tensor& v) {
  const Linearization at("hvp", gradient_of("hvp", f), {&x, 1});
  const Tensor direction = fitted("hvp", "v", v, x);
  // The Hessian is symmetric. Forward mode is the cheaper, but asks more of a custom op.
  return at.transparency() == Transparency::primitives ? at.push({&direction, 1})
                                                       : at.pull(direction)[0];
}

Tensor jacobian(const Function& f, const Tensor& x) { return jacobian_of("jacobian", f, x); }

Tensor hessian(const Function& f, const Tensor& x) {
  return jacobian_of("hessian", gradient_of("hessian", f), x);
}

}  // namespace reel
