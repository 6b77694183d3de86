#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/detail/variable_state.h>
#include <reel/grad.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "entry.h"

namespace reel {
namespace detail {
namespace {

Tensor dense(const Tensor& x) {
  if (layout_of("Variable", x).dense) return x.detach();
  return apply(Prim::convert, ConvertAttrs{x.dtype(), x.dtype(), Order::any}, x.detach());
}

void update(const char* op, Prim prim, const VariableState& state, const Operand& other) {
  const NoGrad no_grad;
  const Cell& cell = state.value;
  const Array* const memory = Access::array(cell.read());
  Tensor result = binary(op, prim, cell.read(), other, cell.writes_in_place());
  cell.write(Access::array(result) == memory ? std::move(result) : state.fitted(op, result));
}

}  // namespace

Tensor VariableState::fitted(const char* op, const Tensor& tensor) const {
  const Tensor& model = value.read();
  const Layout &wanted = layout_of(model), &given = layout_of(op, tensor);
  if (!same_sizes(given, wanted)) {
    fail(op, "the variable has shape ", model.shape(), ", got ", tensor.shape());
  }
  if (is_floating(given.dtype) && !is_floating(wanted.dtype)) {
    fail(op, "a variable of ", wanted.dtype, " cannot hold ", given.dtype, "; convert with to()");
  }
  return ordered_like(tensor.to(model.device()).to(wanted.dtype), model);
}

void VariableState::add_gradient(Tensor addend) {
  addend = fitted("backward", addend);
  const std::lock_guard lock(*gradient.mutex());
  const Tensor& total = gradient.read();
  if (total.defined()) {
    addend = binary("backward", Prim::add, total, std::move(addend), gradient.writes_in_place());
  }
  gradient.write(modes.recording ? std::move(addend) : addend.detach());
}

void keep_distinct(std::vector<Variable>& variables) {
  std::unordered_set<const void*> seen;
  std::erase_if(variables, [&](const Variable& each) { return !seen.insert(each.id()).second; });
}

void require_distinct(const char* op, const std::vector<Variable>& variables) {
  std::unordered_map<const void*, size_t> places;
  for (size_t k = 0; k < variables.size(); ++k) {
    const size_t first = places.emplace(variables[k].id(), k).first->second;
    if (first != k) fail(op, "variables ", first, " and ", k, " are the same; list each once");
  }
}

std::vector<Variable> trainable(const std::vector<Variable>& variables) {
  std::vector<Variable> chosen;
  std::ranges::copy_if(variables, std::back_inserter(chosen), &Variable::requires_grad);
  return chosen;
}

}  // namespace detail

using namespace detail;

Variable::Variable(const Tensor& initial, bool requires_grad)
    : state_(std::make_shared<VariableState>(dense(initial), false)) {
  Entry* leaf = Entry::make(Entry::Kind::leaf, {}, sizeof(LeafOwner));
  new (&leaf->payload<LeafOwner>()) LeafOwner(state_);
  Access::node(state_->leaf) = leaf;
  set_requires_grad(requires_grad);
}

Tensor Variable::value() const {
  const Tensor& held = state_->value.read();
  if (modes.overlay && state_->value.substituted()) return held;
  Node* leaf = state_->requires_grad.get() ? Access::node(state_->leaf) : nullptr;
  return Access::share(Access::array(held), leaf);
}

Tensor Variable::grad() const {
  const std::lock_guard lock(*state_->gradient.mutex());
  return state_->gradient.read();
}

bool Variable::requires_grad() const { return state_->requires_grad.get(); }

void Variable::assign(const Tensor& value) const {
  const NoGrad no_grad;
  state_->value.write(state_->fitted("assign", value).detach());
}

const Variable& Variable::operator+=(Operand other) const {
  update("operator+=", Prim::add, *state_, other);
  return *this;
}

const Variable& Variable::operator-=(Operand other) const {
  update("operator-=", Prim::sub, *state_, other);
  return *this;
}

const Variable& Variable::operator*=(Operand other) const {
  update("operator*=", Prim::mul, *state_, other);
  return *this;
}

const Variable& Variable::operator/=(Operand other) const {
  update("operator/=", Prim::div, *state_, other);
  return *this;
}

void Variable::set_grad(const Tensor& gradient) const {
  const NoGrad no_grad;
  Tensor fitted = gradient.defined() ? state_->fitted("set_grad", gradient).detach() : Tensor();
  const std::lock_guard lock(*state_->gradient.mutex());
  state_->gradient.write(std::move(fitted));
}

void Variable::zero_grad() const { set_grad({}); }

void Variable::set_requires_grad(bool on) const {
  state_->requires_grad.set(on && is_floating(dtype()));
}

}  // namespace reel
