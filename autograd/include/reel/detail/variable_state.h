// The cells behind a Variable, for the layers that update or convert them.
#pragma once

#include <reel/detail/cell.h>
#include <reel/detail/flag.h>
#include <reel/variable.h>

#include <unordered_set>
#include <vector>

namespace reel::detail {

struct VariableState {
  VariableState(Tensor initial, bool takes_gradient)
      : value(std::move(initial)), requires_grad(takes_gradient) {}

  static VariableState& of(const Variable& variable) {
    if (are_handles_logged()) log_read(&variable, &variable.state_->watchable);
    return *variable.state_;
  }

  /// `tensor` with the dtype, device and order of the value. Throws if its shape is another.
  [[nodiscard]] Tensor fitted(const char* op, const Tensor& tensor) const;
  void add_gradient(Tensor addend);

  Cell value;  // dense unless NoInit has left it blank; off the tape unless it is substituted
  Cell gradient = Cell::with_mutex();
  Flag requires_grad;
  Tensor leaf;  // holds the tape entry alone
  Watchable watchable;
};

/// While it lives, some variables read as other tensors on this thread, and gradients go to those.
/// Like all writes to cells meanwhile, that is provisional.
class Substitution {
 public:
  /// `value` must be on the tape.
  void add(const Variable& variable, Tensor value);
  /// From the parts of a vector that is laid out as by `pack`.
  void add_packed(const char* op, const std::vector<Variable>& variables, const Tensor& packed);
  /// What else has been written, to be committed once the substitution has ended.
  [[nodiscard]] Writes effects() const;

 private:
  Overlay overlay_;
  std::unordered_set<const void*> cells_;
};

/// Leaves each cell in the list once, at its first place.
void keep_distinct(std::vector<Variable>& variables);
/// Throws if a cell stands in the list twice.
void require_distinct(const char* op, const std::vector<Variable>& variables);
/// Those that take a gradient now.
std::vector<Variable> trainable(const std::vector<Variable>& variables);

}  // namespace reel::detail
