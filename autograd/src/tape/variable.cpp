#include <reel/grad.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/variable_state.h>
#include <reel/shaping.h>

#include <algorithm>
#include <cassert>
#include <unordered_map>
#include <unordered_set>

#include "tape/tape_observer.h"

namespace reel {
namespace detail {
namespace {

/// Under NoInit, one number that stands for all elements stays as it is, and takes no memory.
Tensor dense(const Tensor& x) {
  const Layout& layout = layout_of("Variable", x);
  const bool is_blank = modes.skips_init &&
                        std::count(layout.strides, layout.strides + layout.rank, 0) == layout.rank;
  if (layout.dense || is_blank) return x.detach();
  return apply(Prim::convert, ConvertAttrs{x.dtype(), x.dtype(), Order::any}, x.detach());
}

void update(const char* op, Prim prim, const VariableState& state, const Operand& other) {
  const NoGrad no_grad;
  const Cell& cell = state.value;
  account_for(state);
  Tensor result;
  {
    const CellUpdate access(cell);
    const Array* const memory = Access::array(cell.read());
    result = binary(op, prim, cell.read(), other, access.may_donate(cell));
    if (Access::array(result) == memory) return access.write(cell, std::move(result));
  }
  cell.write(state.fitted(op, result));
}

/// Does what `Variable::set` does, if that can be done in the value's own memory or by a `put`.
bool set_in_place(const Cell& cell, std::span<const Subscript> where, const Operand& value) {
  const CellUpdate access(cell);
  const Tensor& held = cell.read();
  const bool may_donate = access.may_donate(cell) && !is_observed();
  if (const std::optional<Placement> placement = placement_of(held, where, value)) {
    const Tensor* const inputs[] = {&held, &placement->positions, &placement->values};
    Call call{Prim::put, {}, inputs, may_donate ? 1U : 0U};
    call.writes_through = Observer::notify(&Observer::on_partial_write, cell, placement->positions);
    Tensor result;
    apply(call, &result);
    access.write(cell, std::move(result));
    return true;
  }
  if (!may_donate || !held.is_contiguous() || held.requires_grad()) return false;
  auto& own = const_cast<Tensor&>(held);  // a copy of the handle would share the elements
  own.set(where, value);
  own = contiguous(own);
  return true;
}

}  // namespace

Tensor VariableState::fitted(const char* op, const Tensor& tensor) const {
  const Tensor model = value.get();
  const Layout &wanted = layout_of(model), &given = layout_of(op, tensor);
  if (!same_sizes(given, wanted)) {
    fail(op, "the variable has shape ", model.shape(), ", got ", tensor.shape());
  }
  if (is_floating(given.dtype) && !is_floating(wanted.dtype)) {
    fail(op, "a variable of ", wanted.dtype, " cannot hold ", given.dtype, "; convert with to()");
  }
  const Tensor converted = tensor.to(model.device()).to(wanted.dtype);
  return wanted.dense ? ordered_like(converted, model) : contiguous(converted);
}

void VariableState::add_gradient(Tensor addend) {
  addend = fitted("backward", addend);
  const std::lock_guard lock(*gradient.mutex());
  const Tensor& total = gradient.read();
  if (total.defined()) {
    addend = binary("backward", Prim::add, total, std::move(addend),
                    CellUpdate(gradient).may_donate(gradient));
  }
  gradient.write(modes.taping ? std::move(addend) : addend.detach());
}

void Substitution::add(const Variable& variable, Tensor value) {
  assert(value.requires_grad());
  account_for(VariableState::of(variable));
  const Cell& cell = VariableState::of(variable).value;
  cells_.insert(cell.id());
  transaction_.write(cell, std::move(value));
}

Writes Substitution::effects() const {
  Writes writes = transaction_.writes();
  std::erase_if(writes, [&](const auto& write) {
    return write.second.requires_grad() && cells_.contains(write.first.id());
  });
  return writes;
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
    : state_(std::make_shared<VariableState>(
          dense(initial), requires_grad && is_floating(layout_of("Variable", initial).dtype))) {
  Entry* leaf = Entry::make(Entry::Kind::leaf, {}, sizeof(LeafOwner));
  new (&leaf->payload<LeafOwner>()) LeafOwner(state_);
  Access::node(state_->leaf) = leaf;
  if (is_observed())
    Observer::notify(&TapeObserver::on_root, Access::share(Access::array(initial), leaf), nullptr);
}

const void* Variable::id() const { return &VariableState::of(*this); }

Tensor Variable::value() const {
  const VariableState& state = VariableState::of(*this);
  Tensor value = state.value.get();
  const bool is_substitute = value.requires_grad();
  if (!is_substitute && state.requires_grad.get())
    (Access::node(value) = Access::node(state.leaf))->refs.retain();
  return value;
}

Tensor Variable::grad() const {
  account_for(VariableState::of(*this));
  const std::lock_guard lock(*VariableState::of(*this).gradient.mutex());
  return VariableState::of(*this).gradient.read();
}

bool Variable::requires_grad() const { return VariableState::of(*this).requires_grad.get(); }

void Variable::assign(const Tensor& value) const {
  const NoGrad no_grad;
  VariableState::of(*this).value.write(VariableState::of(*this).fitted("assign", value).detach());
}

void Variable::set(std::initializer_list<Subscript> where, const Operand& value) const {
  set(std::span(where), value);
}

void Variable::set(std::span<const Subscript> where, const Operand& value) const {
  const NoGrad no_grad;
  const VariableState& state = VariableState::of(*this);
  const Cell& cell = state.value;
  if (set_in_place(cell, where, value)) return;
  Tensor changed = cell.get().detach();
  changed.set(where, value);
  cell.write(state.fitted("set", changed));
}

const Variable& Variable::operator+=(Operand other) const {
  update("operator+=", Prim::add, VariableState::of(*this), other);
  return *this;
}

const Variable& Variable::operator-=(Operand other) const {
  update("operator-=", Prim::sub, VariableState::of(*this), other);
  return *this;
}

const Variable& Variable::operator*=(Operand other) const {
  update("operator*=", Prim::mul, VariableState::of(*this), other);
  return *this;
}

const Variable& Variable::operator/=(Operand other) const {
  update("operator/=", Prim::div, VariableState::of(*this), other);
  return *this;
}

void Variable::set_grad(const Tensor& gradient) const {
  const NoGrad no_grad;
  Tensor fitted = gradient.defined()
                      ? VariableState::of(*this).fitted("set_grad", gradient).detach()
                      : Tensor();
  const std::lock_guard lock(*VariableState::of(*this).gradient.mutex());
  VariableState::of(*this).gradient.write(std::move(fitted));
}

void Variable::zero_grad() const { set_grad({}); }

void Variable::set_requires_grad(bool on) const {
  VariableState::of(*this).requires_grad.set(on && is_floating(dtype()));
}

}  // namespace reel
