// Kernels that run only if somebody comes to need their results.
#pragma once

#include <reel/detail/graph.h>
#include <reel/detail/thread_state.h>

#include <unordered_set>

namespace reel::detail {

/// While it lives, a call that `goes_to_cells` only allocates its outputs, unless an observer
/// inside the present one watches. Its kernel runs when such a cell is read. So a recording, whose
/// writes are dropped, spends neither time nor resident memory on a second copy of an optimizer's
/// state.
class Postponed {
 public:
  Postponed();
  Postponed(const Postponed&) = delete;
  Postponed& operator=(const Postponed&) = delete;
  ~Postponed() { modes.postponed = outer_; }

  /// False if the call has to run now.
  bool take(const Call& call, std::span<const Tensor> outputs);
  [[nodiscard]] bool owes(const Tensor& x) const { return owed_.contains(Access::array(x)); }
  /// Runs all that it has taken.
  void settle();

 private:
  struct Taken {
    Prim prim;
    StoredAttributes attributes;
    Tensors inputs, outputs;
  };

  Postponed* outer_ = modes.postponed;
  const Observer* observer_ = modes.observer;
  std::vector<Taken> taken_;
  std::unordered_set<const Array*> owed_;
};

}  // namespace reel::detail
