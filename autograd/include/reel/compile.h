// Records a function once, and replays it fused.
#pragma once

#include <reel/detail/compiled_call.h>
#include <reel/detail/visibility.h>

#include <functional>
#include <memory>
#include <string>

REEL_API_BEGIN

namespace reel {

/// How the operands of large products of f32 are rounded, in the backward pass too: those of
/// `matmul`, `linear`, convolutions and attention. Sums, Variables and gradients stay f32.
enum class Precision : uint8_t {
  full,  ///< not at all
  /// To 8 bits of precision, with the range of f32. A product that would gain nothing, being small
  /// or on a processor with no such instructions, stays f32; `explain()` marks the others.
  bf16,
};

/// How `compile` treats a function.
struct CompileOptions {
  bool strict = false;  ///< throws where the function would run eagerly
  /// Records through `if (t)` and `while (t)`. Each outcome is a guard, and the paths taken form a
  /// tree. Without it, a function that branches on a tensor runs eagerly.
  bool branches = true;
  /// Your promise that nothing changes between calls but the arguments, the values of Variables,
  /// learning rates, module modes and the generator. The function then runs only when it is
  /// recorded, which saves the time of the check. A captured number, tensor or module stays the
  /// recorded one, and C++ effects such as printing happen only then.
  bool fixed = false;
  Precision precision = Precision::full;  ///< of large products
};

/// A function with its recordings, as made by `compile`. Copies share both, and any number of
/// threads may call it.
template <class F>
class Compiled {
 public:
  /// Does what `compile` does.
  explicit Compiled(F function, CompileOptions options = {})
      : function_(std::make_shared<F>(std::move(function))),
        fixed_(options.fixed ? detail::replay::make_compile_cache(options) : nullptr),
        checked_(options.fixed ? nullptr : detail::replay::make_script_cache(options)) {}

  /// Has the result and the effects of the function, to within rounding.
  template <class... A>
  std::invoke_result_t<F&, A...> operator()(A&&... arguments) const {
    return detail::replay::call_compiled<std::invoke_result_t<F&, A...>, F, A...>(
        fixed_.get(), checked_.get(), *function_, std::forward<A>(arguments)...);
  }

  /// Lists each recording, the latest first, with its paths, kernels and memory, or why it runs
  /// eagerly.
  [[nodiscard]] std::string explain() const {
    return fixed_ ? detail::replay::explain(*fixed_) : detail::replay::explain(*checked_);
  }

 private:
  std::shared_ptr<F> function_;
  std::shared_ptr<detail::replay::CompileCache> fixed_;
  std::shared_ptr<detail::replay::ScriptCache> checked_;
};

/// Records the ops of `f`, and from then on runs them as one fused program, with few passes over
/// memory. The results take gradients as usual. `f` returns nothing, a Tensor, Tensors, or a pair,
/// a tuple or a struct of those.
///
/// Each call runs the C++ of `f` with no kernels, and replays only if its ops are the recorded
/// ones. So `f` may capture anything, a tensor may steer `if` and `while`, and a number that keeps
/// changing becomes an input of the program. `{.fixed = true}` skips that check.
///
/// A function that reads values on the host, or does anything else that a replay would miss, runs
/// eagerly, and `explain()` says why.
template <class F>
[[nodiscard]] Compiled<F> compile(F f, CompileOptions options = {}) {
  return Compiled<F>(std::move(f), options);
}

}  // namespace reel

REEL_API_END
