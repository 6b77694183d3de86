// How threads share a cell, at no cost to a thread that has it to itself.
//
// A cell has at most one owner, at first the thread that made it. The owner uses the value with no
// lock, and may change it in place, but only inside a CellSection. Any other thread takes the
// cell's lock, takes the ownership away, and waits for the owner's present section to end. From
// then on each thread copies or replaces the tensor under the lock, so its elements never change. A
// thread that turns out to be the only user becomes the owner, after a longer trial each time.
#include <reel/internal/cell.h>
#include <reel/internal/system.h>
#include <reel/internal/transaction.h>

#include <thread>

#include "core/lifetime.h"

namespace reel::detail {
namespace {

/// Cells refer to these, so they outlive their threads. A thread that gets none owns no cell.
constinit CellUser cell_users[256];

/// A lock holds this number. So in a forked child, a lock that another thread held counts as open.
constinit std::atomic<uint32_t> process_number = 1;

void forget_other_threads() {
  ++process_number;
  for (CellUser& user : cell_users) {
    if (&user == modes.cell_user) continue;
    user.sections = 0;
    user.is_taken = false;
  }
}

/// Most waits end within a few instructions of another core. Yielding at once would cost a whole
/// time slice.
void wait_until(const auto& is_ready) {
  for (int tries = 0; !is_ready(); ++tries) {
    if (tries > 2000) std::this_thread::yield();
  }
}

void await_end_of_section(const CellUser& owner) {
  const uint32_t present = owner.sections.load();
  if (present % 2 == 1) wait_until([&] { return owner.sections.load() != present; });
}

}  // namespace

CellUser* enrol_cell_user() {
  static constinit thread_local bool has_asked = false;
  if (modes.cell_user || std::exchange(has_asked, true)) return modes.cell_user;
  [[maybe_unused]] static const bool has_hook = [] {
    system::at_fork(nullptr, nullptr, forget_other_threads);
    return true;
  }();
  for (CellUser& user : cell_users) {
    if (user.is_taken.exchange(true)) continue;
    at_thread_end([] { std::exchange(modes.cell_user, nullptr)->is_taken = false; });
    return modes.cell_user = &user;
  }
  return nullptr;
}

Cell::Lock::Lock(Slot& slot) : slot_(slot) {
  const uint32_t locked = process_number.load(std::memory_order_relaxed);
  wait_until([&] {
    return slot.lock.load(std::memory_order_relaxed) != locked &&
           slot.lock.exchange(locked, std::memory_order_acquire) != locked;
  });
  const CellUser* const self = enrol_cell_user();
  const CellUser* const owner = slot.owner.load(std::memory_order_relaxed);
  if (owner && owner != self) {
    slot.owner.store(nullptr);
    await_end_of_section(*owner);
  }
  slot.uses_in_a_row = std::exchange(slot.last_user, self) == self ? slot.uses_in_a_row + 1 : 1;
  if (slot.uses_in_a_row < slot.uses_to_own || !self || owner == self) return;
  slot.uses_to_own *= 16;
  slot.owner.store(self, std::memory_order_relaxed);
}

Cell::Lock::~Lock() { slot_.lock.store(0, std::memory_order_release); }

Tensor Cell::get_shared() const {
  const Lock lock(*slot_);
  return Access::share(Access::array(slot_->value), Access::node(slot_->value));
}

// The old value ends outside of the lock, since the deleter of foreign memory is a user's code.
void Cell::replace(Tensor value) const {
  const auto swap = [&] {
    std::swap(Access::array(slot_->value), Access::array(value));
    std::swap(Access::node(slot_->value), Access::node(value));
  };
  if (const CellSection section; section.owns(*this)) return swap();
  const Lock lock(*slot_);
  swap();
}

CellUpdate::CellUpdate(std::span<const Cell* const> cells) {
  if (modes.transaction || modes.observer) return;
  section_.emplace();
  for (const Cell* cell : cells) {
    if (!section_->owns(*cell)) {
      section_.reset();
      return;
    }
  }
}

bool CellUpdate::may_donate(const Cell& cell) const {
  return section_ || (modes.transaction && modes.transaction->find(cell));
}

void CellUpdate::write(const Cell& cell, Tensor value) const {
  if (!section_) return cell.write(std::move(value));
  cell.slot_->value = std::move(value);
}

}  // namespace reel::detail
