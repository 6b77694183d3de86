#include <reel/grad.h>
#include <reel/internal/observer.h>
#include <reel/internal/subtape.h>
#include <reel/internal/variable_state.h>
#include <reel/ops.h>
#include <reel/optim/optimizer.h>

#include <algorithm>
#include <set>

#include "parameter_order.h"
#include "settings.h"

namespace reel::optim {
namespace {

using namespace detail;

constexpr const char* fingerprints_name = "fingerprints";

const Tensor& held_by(const Variable& variable) { return VariableState::of(variable).value.read(); }

/// Gives a slot the device of its parameter, and as far as it can the dtype and the order in
/// memory.
void follow(const Variable& slot, const VariableState& parameter, bool follows_dtype) {
  const Layout &held = layout_of(held_by(slot)), &model = layout_of(parameter.value.read());
  const DType dtype = follows_dtype ? model.dtype : held.dtype;
  const bool is_alike = follows_dtype && same_sizes(held, model);
  if (held.dtype == dtype && held.device == model.device && (!is_alike || same_order(held, model)))
    return;
  VariableState::of(slot).value.write(is_alike ? parameter.fitted("step", slot)
                                               : slot.to(Device{model.device}).to(dtype));
}

/// A recorded step on a GPU counts there, so that its replays need nothing from the host. An eager
/// one is faster with its count on the CPU. The move is no effect that a recording should repeat.
void place_count(const Variable& count, const VariableState& parameter) {
  const Device device{layout_of(parameter.value.read()).device};
  const bool is_recorded = is_observed();
  const Unobserved unobserved;
  const Scoped lasting(modes.transaction, nullptr);
  const Device present = held_by(count).device();
  if (present != device && (is_recorded || present.is_gpu()))
    VariableState::of(count).value.write(held_by(count).to(device));
}

/// Gives a variable the same value in memory that no snapshot shares.
void unshare(const Variable& variable) {
  const Tensor& held = held_by(variable);
  const Array& array = layout_of(held);
  if (!array.base && array.refs.unique()) return;
  const ConvertAttrs copy{array.dtype, array.dtype, Order::any};
  VariableState::of(variable).value.write(apply(Prim::convert, copy, held));
}

}  // namespace

Optimizer::Optimizer(std::vector<Variable> parameters)
    : parameters_(std::move(parameters)), order_(std::make_shared<ParameterOrder>()) {
  if (parameters_.empty()) fail("Optimizer", "needs at least one variable");
  for (const Variable& parameter : parameters_) require_floating("Optimizer", parameter);
  keep_distinct(parameters_);
  for (const Variable& parameter : parameters_) {
    VariableState& state = VariableState::of(parameter);
    state.family.account_for();
    state.is_retired = false;
    state.awaits_first_step = true;
  }
}

Variable Optimizer::add_state_of(size_t k, const std::string& name, const Tensor& initial) {
  order_->states.resize(parameters_.size());
  return order_->states[k].emplace_back(add_state(name, initial));
}

bool Optimizer::begin_step(const char* op) {
  static_cast<void>(settings_.get());
  for (size_t k = 0; k < parameters_.size(); ++k) {
    if (!VariableState::of(parameters_[k]).is_retired.load(std::memory_order_relaxed) ||
        !parameters_[k].requires_grad())
      continue;
    fail(
        op, "replace() has taken parameter ", k,
        " out of its model, so the new layer would not be trained; build the optimizer afterwards");
  }
  if (order_->unmatched) {
    // The order is settled once, and is no effect of this step that a recording should repeat.
    const Unobserved unobserved;
    const Scoped lasting(modes.transaction, nullptr);
    follow_fingerprints(op, *order_->unmatched);
    order_->unmatched.reset();
  }
  return !has_checked_loss_;
}

void Optimizer::note_checked_loss() {
  has_checked_loss_ = true;
  for (const Variable& parameter : parameters_)
    VariableState::of(parameter).awaits_first_step = false;
}

bool Optimizer::follow_fingerprints(const char* op, const Fingerprints& saved) {
  const Fingerprints present = fingerprints_of(parameters_);
  const std::vector<size_t> positions = saved_positions(saved, present);
  const std::vector<std::vector<Variable>>& states = order_->states;
  Writes moves;
  for (size_t k = 0; k < positions.size(); ++k) {
    for (size_t i = 0; positions[k] != k && i < states[k].size(); ++i) {
      const VariableState& state = VariableState::of(states[k][i]);
      const Tensor value = states[positions[k]][i].detach();
      if (value.shape() != states[k][i].shape())
        fail(op, "the parameters have another order than those of the saved state");
      moves.emplace_back(state.value, state.fitted(op, value));
    }
  }
  commit(moves);
  return !moves.empty() || saved == present;
}

Variable Optimizer::add_state(const std::string& name, const Tensor& initial) {
  const auto [place, is_new] = state_.emplace(name, Variable(initial, false));
  if (!is_new) fail("add_state", "the optimizer has a state \"", name, "\" already");
  return place->second;
}

StateDict Optimizer::state_dict() const {
  StateDict state;
  for (const auto& [name, cell] : state_) state.emplace(name, cell.value());
  if (order_->states.empty()) return state;
  const Fingerprints fingerprints =
      order_->unmatched ? *order_->unmatched : fingerprints_of(parameters_);
  if (!order_->unmatched) order_->note_saved(fingerprints);
  state.emplace(fingerprints_name, tensor(fingerprints));
  return state;
}

// Floats keep their saved precision: the next step converts them to that of their parameter.
void Optimizer::load_state_dict(const StateDict& state) {
  Tensors values;
  for (const auto& [name, cell] : state_) {
    const Tensor given = entry_named(state, name).detach();
    const std::string op = join("load_state_dict: \"", name, "\"");
    const Tensor fitted = VariableState::of(cell).fitted(op.c_str(), given);
    const bool is_wider = given.dtype() == f64 && fitted.dtype() == f32;
    values.push_back(is_wider ? contiguous(given.to(fitted.device())) : fitted);
  }
  for (const auto& [name, value] : state) {
    if (state_.contains(name) || (name == fingerprints_name && !order_->states.empty())) continue;
    fail("load_state_dict", "the optimizer has no \"", name,
         "\"; the state is of another kind or size");
  }
  std::optional<Fingerprints> saved;  // format versions 1 and 2 have none
  if (const auto found = state.find(fingerprints_name); found != state.end()) {
    require_shape("load_state_dict", "\"fingerprints\"", found->second, {parameters_.size()});
    const Unobserved unobserved;
    saved = found->second.to_vector<int64_t>();
  }
  Transaction transaction;
  for (size_t k = 0; const auto& [name, cell] : state_)
    VariableState::of(cell).value.write(values[k++]);
  if (saved && (order_->has_saved(*saved) || follow_fingerprints("load_state_dict", *saved)))
    saved.reset();
  transaction.commit();
  if (saved) settings_.outdate();  // so that a compiled step looks again
  order_->unmatched = std::move(saved);
}

void Optimizer::zero_grad() {
  for (const Variable& parameter : parameters_) parameter.zero_grad();
}

GradientOptimizer::GradientOptimizer(std::vector<Variable> parameters, double lr,
                                     double weight_decay)
    : Optimizer(std::move(parameters)),
      lr_(add_state("lr", scalar(0.0))),
      weight_decay_(weight_decay) {
  set_lr(lr);
  for (size_t k = 0; k < parameters_.size(); ++k) {
    members_.push_back({{}, add_state_of(k, join(k, ".step"), scalar(0.0)), {}, {}});
  }
}

void GradientOptimizer::add_slot(const std::string& name, double initial) {
  add_slot(name, [&](const Tensor& parameter) { return full_like(parameter, initial); });
}

void GradientOptimizer::add_slot(const std::string& name, const Function& initial) {
  if (!initial) fail("add_slot", "the function is empty");
  for (size_t k = 0; k < parameters_.size(); ++k) {
    const Tensor first = initial(parameters_[k].detach());
    Member& member = members_[k];
    member.follows_dtype.push_back(layout_of("add_slot", first).dtype == parameters_[k].dtype());
    follow(member.slots.emplace_back(add_state_of(k, join(k, ".", name), first)),
           VariableState::of(parameters_[k]), member.follows_dtype.back());
  }
}

const std::vector<Variable>& GradientOptimizer::slots(size_t parameter) const {
  if (parameter >= members_.size())
    fail("slots", "there is no parameter ", parameter, " among ", members_.size());
  return members_[parameter].slots;
}

void GradientOptimizer::set_lr(double lr) {
  require_at_least_zero("set_lr", "the learning rate", lr);
  lr_.assign(scalar(lr));
  schedule_start_.reset();
}

void GradientOptimizer::set_group(const std::vector<Variable>& members, Group group) {
  require_at_least_zero("set_group", "lr_scale", group.lr_scale);
  require_at_least_zero("set_group", "weight_decay", group.weight_decay.value_or(0));
  std::vector<ptrdiff_t> places;
  for (const Variable& member : members) {
    const auto found = std::ranges::find(parameters_, member.id(), &Variable::id);
    if (found == parameters_.end()) {
      fail("set_group", "variable ", places.size(), " is not among the optimizer's parameters");
    }
    places.push_back(found - parameters_.begin());
  }
  note_host_state("set_group");
  settings_.outdate();
  for (const ptrdiff_t place : places) members_[place].group = group;
}

// Where updates go in place, all that may fail comes before the first. Else they go to a
// transaction.
void GradientOptimizer::advance(Tensors gradients) {
  const NoGrad no_grad;
  const bool in_place = updates_in_place() && !modes.transaction && !is_observed();
  std::optional<Transaction> transaction;
  if (!in_place) transaction.emplace();
  const Tensor one = scalar(1.0), lr = lr_;
  Tensors scaled_rates(gradients.size());
  for (size_t k = 0; k < gradients.size(); ++k) {
    if (!gradients[k].defined()) continue;
    const auto& [group, step, slots, follows_dtype] = members_[k];
    const VariableState& state = VariableState::of(parameters_[k]);
    if (updates_in_place()) place_count(step, state);
    if (group.lr_scale != 1) scaled_rates[k] = lr * group.lr_scale;
    for (size_t i = 0; i < slots.size(); ++i) follow(slots[i], state, follows_dtype[i]);
    if (!in_place) continue;
    std::ranges::for_each(slots, unshare);
    unshare(parameters_[k]);
    unshare(step);
    if (!same_order(layout_of(gradients[k]), layout_of(state.value.read())))
      gradients[k] = state.fitted("step", gradients[k]);
  }
  for (size_t k = 0; k < gradients.size(); ++k) {
    if (!gradients[k].defined()) continue;
    const auto& [group, step, slots, follows_dtype] = members_[k];
    step += one;
    update({parameters_[k], gradients[k], held_by(step),
            scaled_rates[k].defined() ? scaled_rates[k] : lr,
            group.weight_decay.value_or(weight_decay_), slots});
  }
  if (transaction) transaction->commit();
}

void GradientOptimizer::step() {
  const bool is_first = begin_step("step");
  Tensors gradients;
  gradients.reserve(parameters_.size());
  for (const Variable& parameter : parameters_) {
    Tensor gradient = parameter.grad();
    gradients.push_back(gradient.defined() && parameter.requires_grad() ? std::move(gradient)
                                                                        : Tensor());
  }
  if (is_first && !trainable(parameters_).empty()) {
    if (std::ranges::none_of(gradients, &Tensor::defined)) {
      fail("step",
           "none of the parameters has a gradient; call backward() first, on a loss that depends "
           "on them");
    }
    std::set<std::shared_ptr<const VariableStates>> passes;
    for (const Variable& parameter : parameters_) {
      const VariableState& state = VariableState::of(parameter);
      const std::lock_guard lock(*state.gradient.mutex());
      if (state.companions) passes.insert(state.companions);
    }
    for (const auto& reached : passes) refuse_orphans("step", *reached);
    note_checked_loss();
  }
  advance(std::move(gradients));
}

Tensor GradientOptimizer::step(const Closure& loss) {
  if (!loss) fail("step", "the closure is empty");
  const bool is_first = begin_step("step");
  const Scoped taping(modes.taping, true);
  Tensor value = loss();
  Tensor seed = unit_seed("step", value);
  if (!value.requires_grad()) fail("step", "the loss depends on no Variable that takes a gradient");
  Tensors targets;
  targets.reserve(parameters_.size());
  for (const Variable& parameter : parameters_) {
    if (parameter.requires_grad()) targets.push_back(parameter);
  }
  if (targets.empty()) return value.detach();
  if (is_first) {
    if (std::ranges::count(Subtape("step", value, targets).reached_targets(), true) == 0)
      refuse_unrelated_loss("step");
    refuse_orphans("step", variables_behind(value));
    note_checked_loss();
  }
  Tensors gradients = Subtape("step", value, targets).reached_gradients({&seed, 1}, {});
  // With the snapshots and the tape gone, the updates can write in place.
  targets.clear();
  value = value.detach();
  Tensors all(parameters_.size());
  for (size_t k = 0, next = 0; k < all.size(); ++k) {
    if (parameters_[k].requires_grad()) all[k] = std::move(gradients[next++]);
  }
  advance(std::move(all));
  return value;
}

Tensor clip_grad_norm(const std::vector<Variable>& variables, double max_norm, double norm_type) {
  if (!(max_norm >= 0)) fail("clip_grad_norm", "max_norm must be at least 0, got ", max_norm);
  if (!(norm_type > 0)) fail("clip_grad_norm", "norm_type must be above 0, got ", norm_type);
  const NoGrad no_grad;
  std::vector<Variable> clipped = variables;
  keep_distinct(clipped);
  std::erase_if(clipped,
                [](const Variable& each) { return !each.grad().defined() || each.empty(); });
  if (clipped.empty()) return scalar(0.0F);
  Tensors norms;
  for (const Variable& each : clipped) norms.push_back(vector_norm(each.grad(), norm_type));
  Tensor total = vector_norm(stack(norms), norm_type);
  const Tensor factor = minimum(max_norm / (total + 1e-6), 1);
  for (const Variable& each : clipped) each.set_grad(each.grad() * factor.to(each.device()));
  return total;
}

}  // namespace reel::optim
