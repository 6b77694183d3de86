// Gradients from the tape, and the modes that govern it.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/detail/visibility.h>
#include <reel/variable.h>

#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

REEL_API_BEGIN

namespace reel {

/// While it lives, this thread's ops are not taped.
class [[nodiscard]] NoGrad {
 public:
  /// Stops the taping.
  [[nodiscard]] NoGrad() : taping_(detail::modes.taping, false) {}

 private:
  detail::Scoped<bool> taping_;
};

/// While it lives, an op on this thread that makes a NaN out of inputs with none throws a
/// NumericalError. If an infinity led to that, it names the op that overflowed. In a backward pass
/// the error names the forward op whose gradient it is, or where a NaN came in with the data or a
/// Variable; a gradient that an overflow has made infinite throws too.
/// Each op then reads its result on the host. It must end on its thread, in reverse order of
/// making, as a local variable does.
class [[nodiscard]] DetectAnomaly {
 public:
  /// Starts watching.
  [[nodiscard]] DetectAnomaly();
  DetectAnomaly(const DetectAnomaly&) = delete;
  DetectAnomaly& operator=(const DetectAnomaly&) = delete;
  ~DetectAnomaly();

 private:
  std::unique_ptr<detail::Observer> watcher_;
};

/// The gradient of a one-element `output`, returned and not accumulated. A Variable, or the
/// argument of a functional form, that `output` does not depend on gets zeros. It throws for any
/// other such input and for an output that is off the tape, unless `allow_unused` is set, and for
/// an input that takes no gradient.
[[nodiscard]] Tensor grad(const Tensor& output, const Tensor& input, BackwardOptions options = {});
/// One gradient for each input, from one pass.
[[nodiscard]] Tensors grad(const Tensor& output, const Tensors& inputs,
                           BackwardOptions options = {});
/// The same, for inputs in braces.
[[nodiscard]] Tensors grad(const Tensor& output, std::initializer_list<Tensor> inputs,
                           BackwardOptions options = {});
/// The same, for a model's variables.
[[nodiscard]] Tensors grad(const Tensor& output, const std::vector<Variable>& inputs,
                           BackwardOptions options = {});

/// The tape behind a tensor, in Graphviz's DOT language.
[[nodiscard]] std::string to_dot(const Tensor& tensor);

}  // namespace reel

REEL_API_END
