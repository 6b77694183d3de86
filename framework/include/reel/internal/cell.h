// Cells, which hold all mutable tensors.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>
#include <reel/tensor.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// A thread, as the owner of cells. core/cell_sharing.cpp explains how threads share them.
struct alignas(64) CellUser {
  std::atomic<uint32_t> sections = 0;  // begun and ended, so it is odd inside one
  std::atomic<bool> is_taken = false;
};
/// That of this thread, which may be null.
CellUser* enrol_cell_user();

class Cell;

/// While it lives, no other thread touches the cells that this one owns. Others may be waiting for
/// its end, so no code inside it may wait for them, or call `Cell::get` or `Cell::write`.
class CellSection {
 public:
  CellSection() : user_(modes.cell_user) {
    if (user_) user_->sections.fetch_add(1);
  }
  CellSection(const CellSection&) = delete;
  CellSection& operator=(const CellSection&) = delete;
  ~CellSection() {
    if (!user_) return;
    user_->sections.store(user_->sections.load(std::memory_order_relaxed) + 1,
                          std::memory_order_release);
  }

  /// If so, that holds until the section ends. A cell with a mutex is whoever's holds that.
  [[nodiscard]] bool owns(const Cell& cell) const;

 private:
  CellUser* user_;
};

/// A place that holds a tensor, which may be undefined. Copies name the same place.
class Cell {
 public:
  /// Several threads may add to a gradient, each while it holds the cell's `mutex()`.
  enum class Role : uint8_t { value, gradient, generator };

  explicit Cell(Tensor initial = {}, Role role = Role::value);

  /// The value as this thread sees it: the old one or the new one, while another thread writes.
  [[nodiscard]] Tensor get() const;
  /// The same with no copy, for a cell that no other thread writes meanwhile. The reference lasts
  /// until the next write.
  [[nodiscard]] const Tensor& read() const {
    const Tensor* const provisional =
        modes.observer || modes.transaction ? find_provisional() : nullptr;
    return provisional ? *provisional : slot_->value;
  }
  void write(Tensor value) const;
  /// The value outside of all transactions, for a cell that this thread owns. No observer is told.
  [[nodiscard]] const Tensor& committed() const { return slot_->value; }

  [[nodiscard]] Role role() const { return slot_->role; }
  [[nodiscard]] const void* id() const { return slot_.get(); }
  /// It is null unless the cell holds a gradient.
  [[nodiscard]] std::mutex* mutex() const { return slot_->mutex.get(); }
  /// Whether no other copy names this place.
  [[nodiscard]] bool is_last_copy() const { return slot_.use_count() == 1; }

 private:
  friend class CellSection;
  friend class CellUpdate;
  struct Slot {
    Tensor value;
    std::atomic<const CellUser*> owner = nullptr;
    Role role;
    std::unique_ptr<std::mutex> mutex;
    std::atomic<uint32_t> lock = 0;  // of the value while nobody owns it, and of what follows
    const CellUser* last_user = nullptr;
    uint64_t uses_in_a_row = 0, uses_to_own = 1;
  };
  /// Access for a thread that is not the owner.
  class Lock {
   public:
    explicit Lock(Slot& slot);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    Slot& slot_;
  };

  /// Tells the observers of a read, and gives the value that a transaction holds, if one does.
  [[nodiscard]] const Tensor* find_provisional() const;
  [[nodiscard]] Tensor get_shared() const;
  void replace(Tensor value) const;

  std::shared_ptr<Slot> slot_;
};

inline bool CellSection::owns(const Cell& cell) const {
  return (user_ && cell.slot_->owner.load() == user_) || cell.slot_->mutex;
}

inline Tensor Cell::get() const {
  if (modes.observer || modes.transaction) [[unlikely]] {
    if (const Tensor* provisional = find_provisional())
      return provisional->requires_grad() ? *provisional
                                          : Access::share(Access::array(*provisional), nullptr);
  }
  if (const CellSection section; section.owns(*this)) [[likely]] {
    // No other thread can copy the value meanwhile. That spares the locked instruction which the
    // section has cost.
    Tensor value = Access::share(nullptr, Access::node(slot_->value));
    Access::array(value) = Access::array(slot_->value);
    if (value.defined()) Access::array(value)->refs.retain_privately();
    return value;
  }
  return get_shared();
}

/// Lets an op write its results over the values of the cells that they will replace, unless another
/// thread may be reading those. It may hold a CellSection, with the rules of that.
class CellUpdate {
 public:
  explicit CellUpdate(std::span<const Cell* const> cells);
  explicit CellUpdate(const Cell& cell) : CellUpdate(std::array{&cell}) {}

  /// Whether a call may donate what the cell's `read` returns.
  [[nodiscard]] bool may_donate(const Cell& cell) const;
  void write(const Cell& cell, Tensor value) const;

 private:
  std::optional<CellSection> section_;
};

/// This thread's generator.
const Cell& generator();

}  // namespace reel::detail

REEL_INTERNAL_END
