// All mutable state: tensors in cells, host-side switches in flags, and overlays that make changes
// to cells provisional.
#pragma once

#include <reel/tensor.h>

#include <atomic>
#include <memory>
#include <unordered_map>

namespace reel::detail {

/// A handle to a place that holds a tensor, which may be undefined. Copies name the same place.
class Cell {
 public:
  explicit Cell(Tensor initial = {}) : slot_(std::make_shared<Tensor>(std::move(initial))) {}

  /// The value as this thread sees it. The reference lasts until the next write.
  [[nodiscard]] const Tensor& read() const;
  /// Whether a call may donate what `read` returned, because the next `write` replaces it.
  [[nodiscard]] bool writes_in_place() const;
  /// Whether an overlay has put another tensor in the cell's stead, tape and all.
  [[nodiscard]] bool substituted() const;
  void write(Tensor value) const;

  [[nodiscard]] const void* id() const { return slot_.get(); }

 private:
  friend class Overlay;
  std::shared_ptr<Tensor> slot_;
};

/// A switch that steers host code, such as training mode. Observers see it being read.
class Flag {
 public:
  explicit Flag(bool value) : value_(value) {}
  [[nodiscard]] bool get() const;
  void set(bool value) { value_.store(value, std::memory_order_relaxed); }

 private:
  std::atomic<bool> value_;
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
  };

  /// The innermost entry of this thread for `cell`, if any.
  static const Entry* find(const Cell& cell);

  Overlay* outer_;
  std::unordered_map<const void*, Entry> entries_;
};

/// This thread's generator.
const Cell& generator();

}  // namespace reel::detail
