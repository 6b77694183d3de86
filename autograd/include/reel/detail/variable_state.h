// The cells behind a Variable, for the layers that update or convert them.
#pragma once

#include <reel/detail/cell.h>
#include <reel/variable.h>

#include <vector>

namespace reel::detail {

struct VariableState {
  VariableState(Tensor initial, bool takes_gradient)
      : value(std::move(initial)), requires_grad(takes_gradient) {}

  static VariableState& of(const Variable& variable) { return *variable.state_; }

  /// `tensor` with the dtype, device and order of the value. Throws if its shape is another.
  [[nodiscard]] Tensor fitted(const char* op, const Tensor& tensor) const;
  void add_gradient(Tensor addend);

  Cell value;  // dense, and off the tape
  Cell gradient = Cell::guarded();
  Flag requires_grad;
  Tensor leaf;  // holds the tape entry alone
};

/// Leaves each cell in the list once, at its first place.
void keep_distinct(std::vector<Variable>& variables);
/// Throws if a cell stands in the list twice.
void require_distinct(const char* op, const std::vector<Variable>& variables);
/// Makes the variables read as the parts of a vector that is laid out as by `pack`.
void substitute(const char* op, Overlay& overlay, const std::vector<Variable>& variables,
                const Tensor& packed);
/// Those that take a gradient now.
std::vector<Variable> trainable(const std::vector<Variable>& variables);

}  // namespace reel::detail
