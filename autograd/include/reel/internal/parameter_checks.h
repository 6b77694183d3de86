// Finds the parameters that a program would never train or save.
//
// C++ cannot list a module's members, so nothing tells reel of a layer that has skipped `add`. The
// tape of a loss shows it, though: an orphan is a trainable Variable that the loss depends on, and
// that nothing accounts for. An optimizer's first step refuses such a loss.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/variable.h>

#include <memory>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// The modules and Variables that `add` has joined. Once the program has asked for any part of a
/// family's parameters, or has given one to an optimizer, it is taken to know of them all.
class VariableFamily {
 public:
  /// Makes one family of the two.
  void join(const VariableFamily& other) const;
  void account_for() const;
  [[nodiscard]] bool is_accounted_for() const;

 private:
  struct Link {
    std::shared_ptr<Link> parent;
    bool is_accounted_for = false;  // of the whole family, if it has no parent
  };
  [[nodiscard]] std::shared_ptr<Link> root() const;

  mutable std::shared_ptr<Link> link_;  // made on first use
};

using VariableStates = std::vector<std::weak_ptr<VariableState>>;

/// Notes that the program looks after this Variable by itself, as by reading its gradient.
void account_for(const VariableState& variable);

/// The Variables that `loss` depends on.
VariableStates variables_behind(const Tensor& loss);

/// Throws if one of those is an orphan.
void refuse_orphans(const char* op, const VariableStates& reached);

/// For a loss that depends on none of the parameters that are to be trained.
[[noreturn]] void refuse_unrelated_loss(const char* op);

}  // namespace reel::detail

REEL_INTERNAL_END
