// Follows the scripts of a checked function while its C++ runs, and computes nothing.
//
// At `y = tanh(x)`, the follower looks whether the script's next op is a `tanh` of the value that x
// stands for. If so, y is a pending tensor. Should anyone need its elements after all, the script's
// ops so far say how to compute them.
#pragma once

#include <reel/internal/pending.h>

#include "compile/catalog.h"

namespace reel::detail::replay {

/// The tensors of one call, by the script's value. Literals have none.
using Values = PooledList<Tensor>;

class Follower final : public Deferrer {
 public:
  /// The catalog may be null, and then nothing matches. Outer tape entries go to `entries`.
  Follower(std::shared_ptr<const Catalog> catalog, Routes& routes, Tensors& entries);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower();

  /// An op as it is about to run, or has run.
  struct OpCall {
    Prim prim;
    Attributes attributes;
    const Callee* callee;
    std::span<const Tensor* const> inputs;
    bool is_taped;  // if its output is a float
  };

  /// Returns the next op of a script if the call is that one. `defer` or `accept` must follow.
  const Graph::Op* match(const OpCall& call);
  /// Moves past that op, and sets its outputs to pending tensors.
  void defer(const Graph::Op& op, Tensor* outputs);
  /// Moves past that op, which has run.
  void accept(const Graph::Op& op, std::span<const Tensor> outputs);
  /// Whether the next event is a guard on that value, with either outcome.
  bool is_guarded(const Tensor& condition);
  /// Moves past the next event if it is that guard.
  bool match_guard(const Tensor& condition, bool outcome);
  /// Moves past a whole backward pass if the script has that one, and gives pending gradients.
  bool skip(const BackwardPass& pass);
  /// Whether a script ends here, with those results and then those values for cells.
  bool match_end(std::span<const Tensor* const> outputs, size_t result_count,
                 bool are_results_taped);

  void settle() override;
  /// Calls `replay`, which must fill the script's escaping values, and keeps other threads from
  /// computing those meanwhile. All other values but the inputs are dropped first.
  void finish(const std::function<void()>& replay);
  /// Whether somebody holds a pending tensor that could not be computed.
  [[nodiscard]] bool has_lost_values() const;

  /// Whether x is the output of one of the ops so far.
  [[nodiscard]] bool has_computed(const Tensor& x) const;

  /// Null if there is no script.
  [[nodiscard]] const Member* member() const { return node_ ? &node_->member : nullptr; }
  [[nodiscard]] Position position() const {
    return {next_op_.load(std::memory_order_relaxed), segment_};
  }
  /// How many of the script's values the call has met.
  [[nodiscard]] size_t value_count() const { return value_count_; }

  Values values;
  std::exception_ptr error;  // of a kernel that has run late

 private:
  bool match_value(const Script& script, size_t value, const Tensor& x);
  bool match_use(const Script& script, const Graph::Use& use, const Tensor& x, bool is_taped);
  /// Goes on with the first script, of the present one and its forks at this event, that `fits`.
  bool choose(const auto& fits);
  /// Runs `fits`, and if that fails takes back the inputs that it has bound.
  bool attempt(const Script& script, const auto& fits);
  void drop_unheld_values();
  void compute_pending_values();
  void abandon_pending_values() noexcept;

  std::shared_ptr<const Catalog> catalog_;
  const Catalog::Node* node_;
  const Catalog::Node* fork_parent_ = nullptr;  // whose forks were tried last, at `fork_event_`
  size_t fork_event_ = 0;
  Routes& routes_;
  Tensors& entries_;
  std::atomic<size_t> next_op_ = 0;
  size_t segment_ = 0, value_count_ = 0, swept_values_ = 0;

  const ThreadModes* owner_ = &modes;
  std::mutex mutex_;  // against other threads that settle; it guards what follows, and `node_`
  size_t settled_ops_ = 0;  // the values of these are real, or else nobody holds them
  bool may_have_visitors_ = false;
};

}  // namespace reel::detail::replay
