// Checks derivatives against finite differences, and finds the op that is wrong.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/functional.h>

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

REEL_API_BEGIN

namespace reel {

/// How much `gradcheck` checks.
struct GradcheckOptions {
  int order = 1;      ///< 2 also checks second derivatives
  bool fast = false;  ///< random projections: a few evaluations, whatever the input's size
  /// A relative error to allow, for functions that are only so accurate. Else the check allows
  /// its own estimated error and no more.
  std::optional<double> rtol = {};
};

/// The outcome of `gradcheck`.
enum class Verdict {
  pass,          ///< every derivative agrees, as far as finite differences can tell
  fail,          ///< some derivative is wrong
  inconclusive,  ///< none is shown wrong, but a kink, a tie, a non-finite value or f32 hides some
};
/// Prints the verdict's name.
std::ostream& operator<<(std::ostream& out, Verdict verdict);

/// What `gradcheck` found.
struct GradcheckReport {
  /// Whether the verdict is pass.
  explicit operator bool() const { return verdict == Verdict::pass; }

  Verdict verdict = Verdict::inconclusive;  ///< the outcome
  double max_error = 0;      ///< the largest relative difference that stands clear of rounding
  std::string culprit = {};  ///< the op whose derivative is wrong, when one is
  std::string reason = {};   ///< the input, the element, both numbers and the likely cause
};
/// Prints the verdict, the culprit and the reason.
std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

/// Checks the derivatives of `f`, whose result may have any shape, at `x`, in both modes. It works
/// in f64: an f32 input is promoted, as is each f32 constant that meets it. Every evaluation makes
/// the same random draws, and none changes a variable.
[[nodiscard]] GradcheckReport gradcheck(const Function& f, const Tensor& x,
                                        GradcheckOptions options = {});
/// The same for the derivatives of `closure` in those of `variables` that take gradients.
[[nodiscard]] GradcheckReport gradcheck(const Closure& closure,
                                        const std::vector<Variable>& variables,
                                        GradcheckOptions options = {});

}  // namespace reel

REEL_API_END
