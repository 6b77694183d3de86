// All mutable state: tensors in cells, host-side switches in flags, and overlays that make changes
// to cells provisional.
#pragma once

#include <reel/tensor.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

namespace reel::detail {

/// A handle to a place that holds a tensor, which may be undefined. Copies name the same place.
class Cell {
 public:
  explicit Cell(Tensor initial = {});
  /// An empty cell that several threads may add to, each while it holds `mutex()`.
  static Cell guarded();

  /// The value as this thread sees it. The reference lasts until the next write.
  [[nodiscard]] const Tensor& read() const;
  /// Whether a call may donate what `read` returned, because the next `write` replaces it.
  [[nodiscard]] bool writes_in_place() const;
  /// Whether an overlay has put another tensor in the cell's stead, tape and all.
  [[nodiscard]] bool substituted() const;
  void write(Tensor value) const;

  [[nodiscard]] const void* id() const { return slot_.get(); }
  /// Null unless the cell is guarded.
  [[nodiscard]] std::mutex* mutex() const { return slot_->mutex.get(); }

 private:
  friend class Overlay;
  struct Slot {
    Tensor value;
    std::unique_ptr<std::mutex> mutex;
  };
  std::shared_ptr<Slot> slot_;
};

/// A handle to a switch that steers host code, such as training mode. Observers see its use.
class Flag {
 public:
  explicit Flag(bool value) : value_(std::make_shared<std::atomic<bool>>(value)) {}
  [[nodiscard]] bool get() const;
  /// The value, unseen by observers.
  [[nodiscard]] bool peek() const { return value_->load(std::memory_order_relaxed); }
  void set(bool value) const;
  [[nodiscard]] const void* id() const { return value_.get(); }

 private:
  std::shared_ptr<std::atomic<bool>> value_;
};

/// Learns which cells are read under an Overlay. Cells that are made meanwhile pass it by.
class CellWatcher {
 public:
  /// What the cell is to read as, given that it has not been read or written yet.
  virtual Tensor stand_in(const Cell& cell, const Tensor& value, bool substituted) = 0;

 protected:
  ~CellWatcher() = default;

 private:
  friend class Cell;
  friend class Overlay;
  std::unordered_set<const void*> newborn_;
};

using Writes = std::vector<std::pair<Cell, Tensor>>;
void commit(const Writes& writes);

/// While it lives, this thread's writes to cells go here, unseen by other threads, and are dropped
/// unless committed. Overlays nest.
class Overlay {
 public:
  explicit Overlay(CellWatcher* watcher = nullptr);
  Overlay(const Overlay&) = delete;
  Overlay& operator=(const Overlay&) = delete;
  ~Overlay();

  /// Makes reads of `cell` give `value`, with its place on the tape. Never committed.
  void substitute(const Cell& cell, Tensor value);
  /// The writes so far, to be committed once the overlay has ended.
  [[nodiscard]] Writes writes() const;

 private:
  friend class Cell;
  struct Entry {
    Cell cell;
    Tensor value;
    bool substituted;
    bool is_written;
  };

  /// The innermost entry for `cell` from `overlay` outwards, if any.
  static const Entry* find(const Overlay* overlay, const Cell& cell);
  /// The same for a read, which each watcher on the way learns of.
  static const Entry* read(Overlay* overlay, const Cell& cell);
  [[nodiscard]] bool passes_by(const Cell& cell) const {
    return watcher_ && watcher_->newborn_.contains(cell.id());
  }

  Overlay* outer_;
  CellWatcher* watcher_;
  std::unordered_map<const void*, Entry> entries_;
};

/// This thread's generator.
const Cell& generator();

}  // namespace reel::detail
