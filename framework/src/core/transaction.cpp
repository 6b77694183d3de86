#include <reel/internal/observer.h>
#include <reel/internal/transaction.h>

#include <cassert>

#include "core/evaluate.h"

namespace reel::detail {
namespace {

/// Several threads may add to one gradient. What others have added since `before` must not be lost.
void commit_gradient(Transaction::Write& write) {
  const Unobserved unobserved;
  const std::lock_guard lock(*write.cell.mutex());
  const Tensor& now = write.cell.read();
  if (now.defined() && write.value.defined() && Access::array(now) != Access::array(write.before)) {
    if (write.before.defined()) write.value = apply(Prim::sub, {}, write.value, write.before);
    write.value = apply(Prim::add, {}, now, write.value);
  }
  write.cell.write(std::move(write.value));
}

}  // namespace

void commit(const Writes& writes) {
  for (const auto& [cell, value] : writes) {
    std::unique_lock<std::mutex> lock;
    if (cell.mutex()) lock = std::unique_lock(*cell.mutex());
    cell.write(value);
  }
}

Transaction::Transaction() : outer_(std::exchange(modes.transaction, this)) {}

Transaction::~Transaction() {
  end();
  undo_log.undo();
}

void Transaction::end() noexcept {
  if (!std::exchange(is_open_, false)) return;
  assert(modes.transaction == this && "transactions end in reverse order");
  modes.transaction = outer_;
}

void Transaction::commit() {
  end();
  run_deferred_kernels();
  undo_log.forget();
  if (outer_) return hand_on();
  for (; !writes_.empty(); writes_.pop_front()) {
    Write& write = writes_.front();
    write.cell.mutex() ? commit_gradient(write) : write.cell.write(std::move(write.value));
  }
}

void Transaction::hand_on() {
  while (!writes_.empty()) {
    Write& write = writes_.front();
    if (Tensor* const earlier = outer_->find(write.cell)) {
      *earlier = std::move(write.value);
      writes_.pop_front();
    } else {
      outer_->values_.add(write.cell.id(), &write.value);
      outer_->writes_.splice(outer_->writes_.end(), writes_, writes_.begin());
    }
  }
}

Tensor* Transaction::find(const Cell& cell) const {
  assert(is_open_);
  Tensor* const* const found = values_.find(cell.id());
  return found ? *found : nullptr;
}

bool Transaction::covers(const Cell& cell) const {
  for (const Transaction* each = modes.transaction; each != outer_; each = each->outer_) {
    if (each->find(cell)) return true;
  }
  return false;
}

void Transaction::write(const Cell& cell, Tensor value) {
  if (Tensor* const earlier = find(cell)) {
    *earlier = std::move(value);
    return;
  }
  values_.reserve_one();
  writes_.push_back({cell, std::move(value), cell.mutex() ? cell.committed() : Tensor()});
  values_.add(cell.id(), &writes_.back().value);
}

Writes Transaction::writes() const {
  Writes all;
  all.reserve(writes_.size());
  for (const Write& write : writes_) all.emplace_back(write.cell, write.value);
  return all;
}

Transaction::WriteList& Transaction::lasting_writes() {
  end();
  std::erase_if(writes_, [](const Write& write) { return write.cell.is_last_copy(); });
  return writes_;
}

bool Transaction::defer(const Call& call, std::span<const Tensor> outputs) {
  Transaction* owner = modes.observer ? modes.transaction : nullptr;
  while (owner && owner->deferring_for_ != modes.observer) owner = owner->outer_;
  if (!owner) return false;
  DeferredCall deferred{call.prim, call.attributes, {}, {outputs.begin(), outputs.end()}};
  for (const Tensor* input : call.inputs) deferred.inputs.push_back(*input);
  owner->deferred_.push_back(std::move(deferred));
  for (const Tensor& output : outputs) {
    if (output.defined()) owner->deferred_outputs_.add(Access::array(output), true);
  }
  return true;
}

// The order is free: a call that takes another's output has read that from a cell, which ran it.
void Transaction::run_deferred_kernels() {
  for (; !deferred_.empty(); deferred_.pop_back()) {
    const auto& [prim, attributes, inputs, outputs] = deferred_.back();
    Launch launch{prim, static_cast<int>(inputs.size()), attributes.words().data(), {}, {}};
    for (size_t i = 0; i < inputs.size(); ++i) launch.inputs[i] = Access::array(inputs[i]);
    for (size_t k = 0; k < outputs.size(); ++k) launch.outputs[k] = Access::array(outputs[k]);
    launch_on(launch.out().device, launch);
  }
  deferred_outputs_ = {};
}

const Tensor* Cell::find_provisional() const {
  Observer::notify(&Observer::on_cell_read, *this);
  const Tensor* value = nullptr;
  for (Transaction* each = modes.transaction; each; each = each->outer_) {
    if (!value) value = each->find(*this);
    if (value && value->defined() && each->deferred_outputs_.find(Access::array(*value)))
      each->run_deferred_kernels();
  }
  return value;
}

void Cell::write(Tensor value) const {
  if (modes.transaction) return modes.transaction->write(*this, std::move(value));
  replace(std::move(value));
}

}  // namespace reel::detail
