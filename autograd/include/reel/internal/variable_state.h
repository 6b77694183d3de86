// The cells behind a Variable, for the layers that update or convert them.
#pragma once

#include <reel/detail/flag.h>
#include <reel/detail/visibility.h>
#include <reel/internal/parameter_checks.h>
#include <reel/internal/transaction.h>
#include <reel/variable.h>

#include <unordered_set>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

struct VariableState {
  VariableState(Tensor initial, bool takes_gradient)
      : value(std::move(initial)), requires_grad(takes_gradient) {}

  static VariableState& of(const Variable& variable) { return *variable.state_; }

  /// `tensor` with the dtype, device and order of the value. Throws if its shape is another.
  [[nodiscard]] Tensor fitted(const char* op, const Tensor& tensor) const;
  void add_gradient(Tensor addend);

  Cell value;  // dense unless NoInit has left it blank; off the tape unless it is substituted
  Cell gradient{{}, Cell::Role::gradient};
  Flag requires_grad;
  Tensor leaf;  // holds the tape entry alone

  VariableFamily family;
  /// An optimizer holds it that has yet to take its first step, and so to look at a loss.
  std::atomic<bool> awaits_first_step = false;
  /// What `backward` has reached meanwhile, beside this. It is under the gradient's mutex.
  std::shared_ptr<const VariableStates> companions;
  /// The places that it has in modules, and whether `replace` has taken the last of them.
  std::atomic<int> places = 0;
  std::atomic<bool> is_retired = false;
};

/// While it lives, some variables read as other tensors on this thread, and gradients go to those.
/// Like all writes to cells meanwhile, that is provisional.
class REEL_API Substitution {
 public:
  /// `value` must be on the tape.
  void add(const Variable& variable, Tensor value);
  /// From the parts of a vector that is laid out as by `pack`.
  void add_packed(const char* op, const std::vector<Variable>& variables, const Tensor& packed);
  /// What else has been written, to be committed once the substitution has ended.
  [[nodiscard]] Writes effects() const;

 private:
  Transaction transaction_;
  std::unordered_set<const void*> cells_;
};

/// Leaves each cell in the list once, at its first place.
REEL_API void keep_distinct(std::vector<Variable>& variables);
/// Throws if a cell stands in the list twice.
void require_distinct(const char* op, const std::vector<Variable>& variables);
/// Those that take a gradient now.
std::vector<Variable> trainable(const std::vector<Variable>& variables);

}  // namespace reel::detail

REEL_INTERNAL_END
