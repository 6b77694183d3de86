#include <reel/detail/cell.h>
#include <reel/detail/observer.h>

namespace reel::detail {

const Tensor& Cell::read() const {
  const Overlay::Entry* entry = modes.overlay ? Overlay::find(*this) : nullptr;
  const Tensor& value = entry ? entry->value : *slot_;
  Observer::notify(&Observer::on_cell_read, *this, value);
  return value;
}

bool Cell::writes_in_place() const {
  return !modes.overlay || modes.overlay->entries_.contains(id());
}

bool Cell::substituted() const {
  const Overlay::Entry* entry = modes.overlay ? Overlay::find(*this) : nullptr;
  return entry && entry->substituted;
}

void Cell::write(Tensor value) const {
  Observer::notify(&Observer::on_cell_write, *this, value);
  if (!modes.overlay) [[likely]] {
    *slot_ = std::move(value);
    return;
  }
  Overlay::Entry entry{*this, std::move(value), substituted()};
  modes.overlay->entries_.insert_or_assign(id(), std::move(entry));
}

bool Flag::get() const {
  const bool value = value_.load(std::memory_order_relaxed);
  Observer::notify(&Observer::on_flag_read, *this, value);
  return value;
}

Overlay::Overlay() : outer_(std::exchange(modes.overlay, this)) {}

Overlay::~Overlay() { modes.overlay = outer_; }

const Overlay::Entry* Overlay::find(const Cell& cell) {
  for (const Overlay* overlay = modes.overlay; overlay; overlay = overlay->outer_) {
    const auto found = overlay->entries_.find(cell.id());
    if (found != overlay->entries_.end()) return &found->second;
  }
  return nullptr;
}

void Overlay::substitute(const Cell& cell, Tensor value) {
  entries_.insert_or_assign(cell.id(), Entry{cell, std::move(value), true});
}

Writes Overlay::writes() const {
  Writes all;
  for (const auto& [id, entry] : entries_) {
    if (!entry.substituted) all.emplace_back(entry.cell, entry.value);
  }
  return all;
}

void commit(const Writes& writes) {
  for (const auto& [cell, value] : writes) cell.write(value);
}

}  // namespace reel::detail
