// Runs the program of a script for one call: a segment at each guard, and the rest at the end.
#pragma once

#include <reel/internal/transaction.h>

#include "compile/follower.h"

namespace reel::detail::replay {

class ScriptRunner {
 public:
  /// Runs up to the guard that ends that segment of the script, and returns its outcome.
  bool outcome_at(const Member& member, const Values& values, size_t segment);

  /// Runs the rest, and returns the results of the script's graph. One that has been written over
  /// its cell's value is undefined. `entries` are the outer tape entries that this call has met.
  PooledList<Tensor> finish(const Member& member, Values& values, const Tensors& entries,
                            const Transaction::WriteList& writes);

 private:
  /// Lists the program's inputs, and runs the segments before that one if they have not run.
  void prepare(const Member& member, const Values& values, size_t segment);
  /// Lets the program see each replaced input through its cell alone. Returns whether it may then
  /// write over those.
  bool lend_cells(const Member& member, Values& values, const Transaction::WriteList& writes,
                  const CellSection& section);

  std::shared_ptr<const Family> family_;
  BorrowedFrame frame_;
  size_t next_segment_ = 0;  // of the script
  Inputs inputs_;
};

}  // namespace reel::detail::replay
