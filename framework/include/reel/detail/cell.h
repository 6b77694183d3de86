// Cells, which hold all mutable tensors, and overlays, which make writes to them provisional.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/tensor.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace reel::detail {

/// A place that holds a tensor, which may be undefined. Copies name the same place.
class Cell {
 public:
  explicit Cell(Tensor initial = {});
  /// An empty cell that several threads may add to, each while it holds `mutex()`.
  static Cell with_mutex();

  /// The value as this thread sees it. The reference lasts until the next write.
  [[nodiscard]] const Tensor& read() const {
    return modes.observer || modes.overlay ? read_watched() : slot_->value;
  }
  /// Whether a call may donate what `read` returned, because the next `write` replaces it.
  [[nodiscard]] bool writes_in_place() const;
  void write(Tensor value) const;

  [[nodiscard]] const void* id() const { return slot_.get(); }
  /// Null for a cell that has none.
  [[nodiscard]] std::mutex* mutex() const { return slot_->mutex.get(); }
  /// Whether no other copy names this place.
  [[nodiscard]] bool is_last_copy() const { return slot_.use_count() == 1; }

 private:
  struct Slot {
    Tensor value;
    std::unique_ptr<std::mutex> mutex;
  };

  [[nodiscard]] const Tensor& read_watched() const;

  std::shared_ptr<Slot> slot_;
};

using Writes = std::vector<std::pair<Cell, Tensor>>;
void commit(const Writes& writes);

/// While it lives, this thread's writes to cells go here, unseen by other threads, and are dropped
/// unless committed. Overlays nest.
class Overlay {
 public:
  Overlay();
  Overlay(const Overlay&) = delete;
  Overlay& operator=(const Overlay&) = delete;
  ~Overlay();

  /// Whether the cell has been written here, or in an overlay inside this one.
  [[nodiscard]] bool covers(const Cell& cell) const;
  [[nodiscard]] bool is_outermost() const { return !outer_; }
  /// Writes here, though there may be overlays inside this one.
  void write(const Cell& cell, Tensor value);
  /// The writes so far, to be committed once the overlay has ended.
  [[nodiscard]] Writes writes() const;
  /// The same, without those to cells that exist no longer. It leaves the overlay empty.
  [[nodiscard]] Writes take_lasting_writes();

 private:
  friend class Cell;

  Overlay* outer_;
  std::unordered_map<const void*, Writes::value_type> writes_;  // by the cell's id
};

/// This thread's generator.
const Cell& generator();

}  // namespace reel::detail
