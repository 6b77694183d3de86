#include <reel/detail/cell.h>
#include <reel/detail/flag.h>
#include <reel/detail/observer.h>
#include <reel/detail/postponed.h>

#include <cassert>

namespace reel::detail {

Cell::Cell(Tensor initial) : slot_(std::make_shared<Slot>(Slot{std::move(initial), nullptr})) {
  Observer::notify(&Observer::on_cell_made, *this);
}

Cell Cell::with_mutex() {
  Cell cell;
  cell.slot_->mutex = std::make_unique<std::mutex>();
  return cell;
}

const Tensor& Cell::read_watched() const {
  Observer::notify(&Observer::on_cell_read, *this);
  for (const Overlay* overlay = modes.overlay; overlay; overlay = overlay->outer_) {
    const auto found = overlay->writes_.find(id());
    if (found == overlay->writes_.end()) continue;
    const Tensor& value = found->second.second;
    if (modes.postponed && modes.postponed->owes(value)) modes.postponed->settle();
    return value;
  }
  return slot_->value;
}

bool Cell::writes_in_place() const {
  return !modes.overlay || modes.overlay->writes_.contains(id());
}

void Cell::write(Tensor value) const {
  if (modes.overlay) return modes.overlay->write(*this, std::move(value));
  slot_->value = std::move(value);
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

Overlay::Overlay() : outer_(std::exchange(modes.overlay, this)) {}

Overlay::~Overlay() {
  assert(modes.overlay == this && "overlays end in reverse order");
  modes.overlay = outer_;
}

bool Overlay::covers(const Cell& cell) const {
  for (const Overlay* overlay = modes.overlay; overlay != outer_; overlay = overlay->outer_) {
    if (overlay->writes_.contains(cell.id())) return true;
  }
  return false;
}

void Overlay::write(const Cell& cell, Tensor value) {
  writes_.try_emplace(cell.id(), cell, Tensor()).first->second.second = std::move(value);
}

Writes Overlay::writes() const {
  Writes all;
  all.reserve(writes_.size());
  for (const auto& [id, write] : writes_) all.push_back(write);
  return all;
}

Writes Overlay::take_lasting_writes() {
  std::erase_if(writes_, [](const auto& each) { return each.second.first.is_last_copy(); });
  Writes lasting = writes();
  writes_.clear();
  return lasting;
}

void commit(const Writes& writes) {
  for (const auto& [cell, value] : writes) {
    std::unique_lock<std::mutex> lock;
    if (cell.mutex()) lock = std::unique_lock(*cell.mutex());
    cell.write(value);
  }
}

}  // namespace reel::detail
