// Records a function once, and replays it fused.
#pragma once

#include <reel/detail/compiled_call.h>

#include <functional>
#include <memory>
#include <string>

namespace reel {

/// How `compile` treats what it cannot replay.
struct CompileOptions {
  bool strict = false;  ///< throw where it would run eagerly
  /// Records through `if (t)` and `while (t)`. Each outcome is a guard, and the paths taken form a
  /// tree. Like all C++ effects, those in a branch then happen only when it is recorded.
  bool branches = false;
};

/// A function with its recordings, as made by `compile`. Copies share both, and any number of
/// threads may call it.
template <class F>
class Compiled {
 public:
  /// As `compile`.
  explicit Compiled(F function, CompileOptions options = {})
      : function_(std::make_shared<F>(std::move(function))),
        recordings_(detail::make_recordings(options.strict, options.branches)) {}

  /// The result and the effects of the function, to within rounding.
  template <class... A>
  std::invoke_result_t<F&, A...> operator()(A&&... arguments) const {
    return detail::call_compiled<std::invoke_result_t<F&, A...>, F, A...>(
        *recordings_, *function_, std::forward<A>(arguments)...);
  }

  /// For each recording, the latest first: its paths, kernels and memory, or why it runs eagerly.
  [[nodiscard]] std::string explain() const { return detail::explain(*recordings_); }

 private:
  std::shared_ptr<F> function_;
  std::shared_ptr<detail::Recordings> recordings_;
};

/// Records `f` on the first call with each signature, then replays it with no tape and few passes
/// over memory. The results take gradients as usual.
///
/// Tensor arguments, Variables, module modes and the generator are live on every call. It records
/// again when a tensor, a Variable, a module or an optimizer that `f` uses has been replaced. A
/// number, an enum, a Shape or a string is part of the signature: pass `scalar()` for one that
/// keeps changing. Any other C++ value that `f` captures, a pointer too, is fixed at recording, and
/// its other C++ effects happen only then. `f` returns nothing, a Tensor, Tensors, or a pair or
/// tuple of them.
///
/// A function that reads values on the host, or does anything else that a replay would miss, runs
/// eagerly, and `explain()` says why. With `{.branches = true}`, a tensor may steer `if` and
/// `while`.
template <class F>
[[nodiscard]] Compiled<F> compile(F f, CompileOptions options = {}) {
  return Compiled<F>(std::move(f), options);
}

}  // namespace reel
