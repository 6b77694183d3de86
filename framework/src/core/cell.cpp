#include <reel/detail/flag.h>
#include <reel/internal/cell.h>
#include <reel/internal/observer.h>

namespace reel::detail {

Cell::Cell(Tensor initial, Role role) : slot_(std::make_shared<Slot>()) {
  slot_->value = std::move(initial);
  slot_->role = role;
  if (role == Role::gradient) slot_->mutex = std::make_unique<std::mutex>();
  slot_->owner.store(enrol_cell_user(), std::memory_order_relaxed);
  // A generator is made at its first use, but belongs to the thread and not to the function at
  // hand.
  if (role != Role::generator) Observer::notify(&Observer::on_cell_made, *this);
}

Flag& Flag::operator=(Flag&& other) noexcept {
  const Flag replaced(std::move(*this));
  state_ = std::move(other.state_);
  outdate();
  return *this;
}

Flag::~Flag() {
  if (state_) state_->has_ended = true;
  outdate();
}

bool Flag::get() const {
  const bool value = state_->value.load(std::memory_order_relaxed);
  Observer::notify(&Observer::on_flag_read, *this, value);
  return value;
}

void Flag::set(bool value) const {
  Observer::notify(&Observer::on_flag_write, *this);
  state_->value.store(value, std::memory_order_relaxed);
}

void Flag::outdate() const noexcept {
  if (state_) state_->version.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace reel::detail
