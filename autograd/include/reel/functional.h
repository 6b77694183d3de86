// Derivatives of functions. They nest to any order and work under NoGrad. A result stays on the
// tape only if the caller is taping and it depends on something that takes a gradient.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/variable.h>

#include <functional>
#include <vector>

REEL_API_BEGIN

namespace reel {

/// A function of one tensor.
using Function = std::function<Tensor(const Tensor&)>;
/// A computation from Variables, such as a model's loss on a batch.
using Closure = std::function<Tensor()>;

/// A function's value at a point, and one of its derivatives there.
struct ValueAndDerivative {
  Tensor value;       ///< f(x)
  Tensor derivative;  ///< as the function that returns it says
};

/// A function's value at several inputs, and its derivatives there.
struct ValueAndDerivatives {
  Tensor value;         ///< f(inputs)
  Tensors derivatives;  ///< one for each input
};

namespace detail {
using FunctionOfList = std::function<Tensor(const Tensors&)>;
/// With no cotangent, the output must have one element.
ValueAndDerivatives vjp_of_list(const FunctionOfList& f, const Tensors& inputs,
                                const Tensor* cotangent);
ValueAndDerivative jvp_of_list(const FunctionOfList& f, const Tensors& inputs,
                               const Tensors& tangents);
}  // namespace detail

/// The gradient of an `f` that returns one element.
[[nodiscard]] ValueAndDerivative value_and_grad(const Function& f, const Tensor& x);
/// The gradient of `sum(f(x) * cotangent)`, for a cotangent of the output's shape.
[[nodiscard]] ValueAndDerivative vjp(const Function& f, const Tensor& x, const Tensor& cotangent);
/// The derivative of `f(x + t * tangent)` in t, for a tangent of x's shape, in forward mode.
[[nodiscard]] ValueAndDerivative jvp(const Function& f, const Tensor& x, const Tensor& tangent);

/// The gradients of an `f` that takes Tensors and returns one element.
template <std::same_as<Tensors> Inputs, class F>
[[nodiscard]] ValueAndDerivatives value_and_grad(F f, const Inputs& inputs) {
  return detail::vjp_of_list(std::move(f), inputs, nullptr);
}
/// The gradients of `sum(f(inputs) * cotangent)`.
template <std::same_as<Tensors> Inputs, class F>
[[nodiscard]] ValueAndDerivatives vjp(F f, const Inputs& inputs, const Tensor& cotangent) {
  return detail::vjp_of_list(std::move(f), inputs, &cotangent);
}
/// The derivative of `f` as each input moves along its own tangent.
template <std::same_as<Tensors> Inputs, class F>
[[nodiscard]] ValueAndDerivative jvp(F f, const Inputs& inputs, const Tensors& tangents) {
  return detail::jvp_of_list(std::move(f), inputs, tangents);
}

/// The gradients for inputs in braces, as in `value_and_grad(f, {x, y})`.
template <std::invocable<const Tensors&> F>
[[nodiscard]] ValueAndDerivatives value_and_grad(F f, std::initializer_list<Tensor> inputs) {
  return detail::vjp_of_list(std::move(f), inputs, nullptr);
}
/// The gradients for inputs in braces, as in `vjp(f, {x, y}, cotangent)`.
template <std::invocable<const Tensors&> F>
[[nodiscard]] ValueAndDerivatives vjp(F f, std::initializer_list<Tensor> inputs,
                                      const Tensor& cotangent) {
  return detail::vjp_of_list(std::move(f), inputs, &cotangent);
}
/// The derivative for inputs in braces, as in `jvp(f, {x, y}, {dx, dy})`.
template <std::invocable<const Tensors&> F>
[[nodiscard]] ValueAndDerivative jvp(F f, std::initializer_list<Tensor> inputs,
                                     const Tensors& tangents) {
  return detail::jvp_of_list(std::move(f), inputs, tangents);
}

/// The Hessian of an `f` that returns one element, times `v`, without forming it.
[[nodiscard]] Tensor hvp(const Function& f, const Tensor& x, const Tensor& v);
/// All first derivatives, with the output's shape and then x's. `f` runs once, so it may branch.
/// One batched pass follows: backward if the output has no more elements than x, else forward.
[[nodiscard]] Tensor jacobian(const Function& f, const Tensor& x);
/// All second derivatives of an `f` that returns one element, with x's shape twice.
[[nodiscard]] Tensor hessian(const Function& f, const Tensor& x);

/// The bridge from models to functions of one vector, laid out as by `pack`. The function is
/// differentiable in its argument, changes no variable (running statistics included) and makes the
/// same random draws on every call.
[[nodiscard]] Function as_function(Closure closure, std::vector<Variable> variables);
/// The values of all variables, each row-major, as one vector off the tape.
[[nodiscard]] Tensor pack(const std::vector<Variable>& variables);
/// Assigns the parts of such a vector to the variables: all of them, or none.
void unpack(const Tensor& packed, const std::vector<Variable>& variables);

}  // namespace reel

REEL_API_END
