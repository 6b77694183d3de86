// Keeps a thread's writes to cells provisional.
//
//     Transaction transaction;
//     weight.assign(next);   // this thread now reads `next`, and all others the old value
//     transaction.commit();  // without this line, the write is dropped at the end of the scope
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/address_map.h>
#include <reel/internal/cell.h>
#include <reel/internal/undo_log.h>

#include <list>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// Writes that have been taken out of a transaction, as a line search keeps those of each trial.
using Writes = std::vector<std::pair<Cell, Tensor>>;
REEL_API void commit(const Writes& writes);

/// Transactions nest: an inner one reads the writes of an outer one, and commits into that.
class REEL_API Transaction {
 public:
  struct Write {
    Cell cell;
    Tensor value;
    Tensor before = {};  // the value of a gradient cell at its first write
  };
  /// A list, because `Cell::read` hands out references to the values.
  using WriteList = std::list<Write, PooledAllocator<Write>>;

  Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  /// Rolls back all that has not been committed.
  ~Transaction();

  /// Lets the thread's later reads and writes pass it by. It can still be committed.
  void end() noexcept;
  /// Ends it, and makes its writes in the outer transaction, or else in the cells.
  void commit();

  /// Whether the cell has been written here, or in a transaction inside this one.
  [[nodiscard]] bool covers(const Cell& cell) const;
  [[nodiscard]] bool is_outermost() const { return !outer_; }
  /// The value that has been written here, or null.
  [[nodiscard]] Tensor* find(const Cell& cell) const;
  /// Writes here, though there may be transactions inside this one.
  void write(const Cell& cell, Tensor value);
  /// A copy of the writes so far, in the order of their first occurrence.
  [[nodiscard]] Writes writes() const;
  /// Ends it, drops the writes to cells that exist no longer, and returns the others for editing.
  WriteList& lasting_writes();

  /// From now on, a call that `goes_to_cells` only allocates its outputs, if that observer
  /// is the innermost one. Its kernel runs when such a cell is read, or at the commit. A recording,
  /// whose writes are dropped, thus spends no time or resident memory on an optimizer's update.
  void defer_kernels_for(const Observer& observer) { deferring_for_ = &observer; }
  /// Offers a call to this thread's transactions. Returns false if its kernel has to run now.
  static bool defer(const Call& call, std::span<const Tensor> outputs);
  void drop_deferred_kernels() noexcept { deferred_.clear(); }

  /// Holds what has been written over, where a small write went into the memory of a large value.
  UndoLog undo_log;

 private:
  friend class Cell;
  struct DeferredCall {
    Prim prim;
    StoredAttributes attributes;
    Tensors inputs, outputs;
  };

  void run_deferred_kernels();
  /// Moves the writes into the outer transaction.
  void hand_on();

  Transaction* outer_;
  bool is_open_ = true;
  WriteList writes_;
  AddressMap<Tensor*> values_;  // by the cell's id
  const Observer* deferring_for_ = nullptr;
  std::vector<DeferredCall> deferred_;
  AddressMap<bool> deferred_outputs_;
};

}  // namespace reel::detail

REEL_INTERNAL_END
