#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/detail/variable_state.h>
#include <reel/grad.h>
#include <reel/shaping.h>

#include <algorithm>
#include <cassert>
#include <unordered_map>
#include <unordered_set>

#include "tape_observer.h"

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
  const Tensor converted = tensor.to(model.device()).to(wanted.dtype);
  return wanted.dense ? ordered_like(converted, model) : contiguous(converted);
}

void VariableState::add_gradient(Tensor addend) {
  addend = fitted("backward", addend);
  const std::lock_guard lock(*gradient.mutex());
  const Tensor& total = gradient.read();
  if (total.defined()) {
    addend = binary("backward", Prim::add, total, std::move(addend), gradient.writes_in_place());
  }
  gradient.write(modes.taping ? std::move(addend) : addend.detach());
}

void Substitution::add(const Variable& variable, Tensor value) {
  assert(value.requires_grad());
  const Cell& cell = VariableState::of(variable).value;
  cells_.insert(cell.id());
  overlay_.write(cell, std::move(value));
}

Writes Substitution::effects() const {
  Writes writes = overlay_.writes();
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
  if (are_handles_logged()) log_birth(&state_->watchable);
  Entry* leaf = Entry::make(Entry::Kind::leaf, {}, sizeof(LeafOwner));
  new (&leaf->payload<LeafOwner>()) LeafOwner(state_);
  Access::node(state_->leaf) = leaf;
  if (modes.observer)
    Observer::notify(&TapeObserver::on_root, Access::share(Access::array(initial), leaf), nullptr);
}

Variable::Variable(const Variable& other) noexcept : state_(other.state_) {
  if (are_handles_logged()) log_copy(this, &other, &state_->watchable);
}

Variable& Variable::operator=(const Variable& other) noexcept {
  if (this == &other) return *this;
  if (are_handles_logged() || is_watched(&state_->watchable))
    log_copy(this, &other, &other.state_->watchable);
  state_ = other.state_;
  return *this;
}

Variable::~Variable() {
  if (is_watched(&state_->watchable)) end_watches(this);
}

const void* Variable::id() const { return &VariableState::of(*this); }

Tensor Variable::value() const {
  const VariableState& state = VariableState::of(*this);
  const Tensor& held = state.value.read();
  if (held.requires_grad()) return held;  // a substitute
  return Access::share(Access::array(held),
                       state.requires_grad.get() ? Access::node(state.leaf) : nullptr);
}

Tensor Variable::grad() const {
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
  const Tensor& held = cell.read();
  if (const std::optional<Placement> placement = placement_of(held, where, value)) {
    const Tensor* const inputs[] = {&held, &placement->positions, &placement->values};
    Call call{Prim::put, {}, inputs, cell.writes_in_place() && !modes.observer ? 1U : 0U};
    call.writes_through = Observer::notify(&Observer::on_partial_write, cell, placement->positions);
    Tensor result;
    apply(call, &result);
    return cell.write(std::move(result));
  }
  const Array& array = layout_of(held);
  if (cell.writes_in_place() && !modes.observer && array.contiguous && !held.requires_grad()) {
    auto& own = const_cast<Tensor&>(held);  // a copy of the handle would share the elements
    own.set(where, value);
    own = contiguous(own);
    return;
  }
  Tensor changed = held.detach();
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
