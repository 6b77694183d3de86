#include <reel/detail/cell.h>
#include <reel/detail/observer.h>

namespace reel::detail {

Cell::Cell(Tensor initial) : slot_(std::make_shared<Slot>(Slot{std::move(initial), nullptr})) {
  for (const Overlay* overlay = modes.overlay; overlay; overlay = overlay->outer_) {
    if (overlay->watcher_) overlay->watcher_->newborn_.insert(id());
  }
}

Cell Cell::guarded() {
  Cell cell;
  cell.slot_->mutex = std::make_unique<std::mutex>();
  return cell;
}

const Tensor& Cell::read() const {
  const Overlay::Entry* entry = modes.overlay ? Overlay::read(modes.overlay, *this) : nullptr;
  return entry ? entry->value : slot_->value;
}

bool Cell::writes_in_place() const {
  return !modes.overlay || modes.overlay->entries_.contains(id());
}

bool Cell::substituted() const {
  const Overlay::Entry* entry = modes.overlay ? Overlay::find(modes.overlay, *this) : nullptr;
  return entry && entry->substituted;
}

void Cell::write(Tensor value) const {
  if (!modes.overlay || modes.overlay->passes_by(*this)) [[likely]] {
    slot_->value = std::move(value);
    return;
  }
  Overlay::Entry entry{*this, std::move(value), substituted(), true};
  modes.overlay->entries_.insert_or_assign(id(), std::move(entry));
}

bool Flag::get() const {
  const bool value = peek();
  Observer::notify(&Observer::on_flag_read, *this, value);
  return value;
}

void Flag::set(bool value) const {
  Observer::notify(&Observer::on_flag_write, *this);
  value_->store(value, std::memory_order_relaxed);
}

Overlay::Overlay(CellWatcher* watcher)
    : outer_(std::exchange(modes.overlay, this)), watcher_(watcher) {}

Overlay::~Overlay() { modes.overlay = outer_; }

const Overlay::Entry* Overlay::find(const Overlay* overlay, const Cell& cell) {
  for (; overlay; overlay = overlay->outer_) {
    const auto found = overlay->entries_.find(cell.id());
    if (found != overlay->entries_.end()) return &found->second;
  }
  return nullptr;
}

const Overlay::Entry* Overlay::read(Overlay* overlay, const Cell& cell) {
  if (!overlay) return nullptr;
  const auto found = overlay->entries_.find(cell.id());
  if (found != overlay->entries_.end()) return &found->second;
  const Entry* outer = read(overlay->outer_, cell);
  if (!overlay->watcher_ || overlay->passes_by(cell)) return outer;
  const bool substituted = outer && outer->substituted;
  Tensor value =
      overlay->watcher_->stand_in(cell, outer ? outer->value : cell.slot_->value, substituted);
  Entry entry{cell, std::move(value), substituted, false};
  return &overlay->entries_.emplace(cell.id(), std::move(entry)).first->second;
}

void Overlay::substitute(const Cell& cell, Tensor value) {
  entries_.insert_or_assign(cell.id(), Entry{cell, std::move(value), true, false});
}

Writes Overlay::writes() const {
  Writes all;
  for (const auto& [id, entry] : entries_) {
    // A watcher only looks on, so what is written to a substitute outside goes there.
    if (entry.is_written && (watcher_ || !entry.substituted)) {
      all.emplace_back(entry.cell, entry.value);
    }
  }
  return all;
}

void commit(const Writes& writes) {
  for (const auto& [cell, value] : writes) {
    std::unique_lock<std::mutex> lock;
    if (cell.mutex()) lock = std::unique_lock(*cell.mutex());
    cell.write(value);
  }
}

}  // namespace reel::detail
