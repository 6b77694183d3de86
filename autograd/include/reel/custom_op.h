// Ops with hand-written derivatives.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <functional>
#include <new>
#include <string>

REEL_API_BEGIN

namespace reel {

/// What one call of a custom op computes.
struct Forward {
  /// The results. Those that are floats take gradients.
  Tensors outputs;
  /// From one contiguous gradient for each output to one for each input, where an undefined tensor
  /// stands for zeros. It runs later, so it captures by value whatever this call must remember.
  std::function<Tensors(const Tensors& output_grads)> pullback;
  /// From one contiguous tangent for each input, which is zeros for a constant, to one for each
  /// output. With it, forward mode takes one call, and gradcheck checks it too.
  std::function<Tensors(const Tensors& input_tangents)> pushforward = {};
};

/// What a custom op promises.
struct CustomOpOptions {
  /// The pullback is made of tensor ops on the captured inputs, so that it can be taped in turn.
  /// Unless set, a second derivative through the op throws.
  bool differentiable_pullback = false;
  /// Its functions also take leading axes that are the same on all inputs, so `vmap` broadcasts the
  /// inputs that it does not map, and calls them once.
  bool takes_batches = false;
};

namespace detail {

/// What a program needs to keep a copy of a forward function, and to look at what that captures.
struct ForwardType {
  size_t size, alignment;
  Forward (*call)(const void* function, const Tensors& inputs);
  void (*copy)(void* to, const void* from);
  void (*destroy)(void* function);
};

template <class F>
inline constexpr ForwardType forward_type{
    std::is_empty_v<F> ? 0 : sizeof(F), alignof(F),
    [](const void* function, const Tensors& inputs) -> Forward {
      return (*static_cast<const F*>(function))(inputs);
    },
    [](void* to, const void* from) {
      [[maybe_unused]] F* const copy = new (to) F(*static_cast<const F*>(from));
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
      if constexpr (std::is_trivially_copyable_v<F>) __builtin_clear_padding(copy);
#endif
    },
    [](void* function) { static_cast<F*>(function)->~F(); }};

Tensors call_custom(const std::string& name, const Tensors& inputs, const void* function,
                    const ForwardType& type, CustomOpOptions options);

/// A `std::function` and a `std::ref` hide what they refer to.
template <class F>
concept VisibleForward = std::is_class_v<F> && std::copy_constructible<F> &&
                         std::is_invocable_r_v<Forward, const F&, const Tensors&> &&
                         !requires { typename F::type; } && !requires { typename F::result_type; };

}  // namespace detail

/// Runs `forward` under NoGrad on contiguous forms of `inputs`, so it may work on raw memory, and
/// tapes it as one op called `name`. Gradients flow to `inputs` alone, so while taping it throws if
/// `forward` uses another tensor that takes one. Captured inputs stay on the tape and captured
/// outputs do not, so a differentiable pullback computes from the inputs.
[[nodiscard]] Tensors custom_op(const std::string& name, const Tensors& inputs,
                                const std::function<Forward(const Tensors&)>& forward,
                                CustomOpOptions options = {});

/// The same for a lambda or a function object, which `compile`, `scan` and `while_loop` can record:
/// their programs keep a copy, and call it, for a gradient too. So its outputs must follow from its
/// inputs and its captures. One that refers to a local variable which may be gone by then, reads a
/// Variable, draws, or does not repeat its results is not recorded, and its caller runs eagerly.
template <detail::VisibleForward F>
[[nodiscard]] Tensors custom_op(const std::string& name, const Tensors& inputs, const F& forward,
                                CustomOpOptions options = {}) {
  return detail::call_custom(name, inputs, std::addressof(forward), detail::forward_type<F>,
                             options);
}

/// The same for a plain function.
[[nodiscard]] inline Tensors custom_op(const std::string& name, const Tensors& inputs,
                                       Forward (&forward)(const Tensors&),
                                       CustomOpOptions options = {}) {
  return custom_op(
      name, inputs, [f = &forward](const Tensors& given) { return f(given); }, options);
}

}  // namespace reel

REEL_API_END
