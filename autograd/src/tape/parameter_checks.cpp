#include <reel/detail/fail.h>
#include <reel/internal/parameter_checks.h>
#include <reel/internal/variable_state.h>

#include <mutex>

#include "tape/entry.h"

namespace reel::detail {
namespace {

/// It is never destroyed, since static modules may need it until the end.
std::mutex& families_mutex() {
  alignas(std::mutex) static char room[sizeof(std::mutex)];
  static auto* const mutex = new (room) std::mutex;
  return *mutex;
}

}  // namespace

std::shared_ptr<VariableFamily::Link> VariableFamily::root() const {
  if (!link_) link_ = std::make_shared<Link>();
  while (link_->parent) link_ = link_->parent;
  return link_;
}

void VariableFamily::join(const VariableFamily& other) const {
  const std::lock_guard lock(families_mutex());
  const std::shared_ptr<Link> own = root(), joined = other.root();
  if (own == joined) return;
  own->is_accounted_for |= joined->is_accounted_for;
  joined->parent = own;
}

void VariableFamily::account_for() const {
  const std::lock_guard lock(families_mutex());
  root()->is_accounted_for = true;
}

bool VariableFamily::is_accounted_for() const {
  const std::lock_guard lock(families_mutex());
  return root()->is_accounted_for;
}

void account_for(const VariableState& variable) { entry_of(variable.leaf)->mark_as_target(); }

VariableStates variables_behind(const Tensor& loss) {
  VariableStates found;
  for (const Entry* entry : entries_behind(loss)) {
    if (entry->kind == Entry::Kind::leaf) found.push_back(entry->payload<LeafOwner>());
  }
  return found;
}

void refuse_orphans(const char* op, const VariableStates& reached) {
  for (const std::weak_ptr<VariableState>& each : reached) {
    const std::shared_ptr<VariableState> variable = each.lock();
    if (!variable || entry_of(variable->leaf)->has_been_target() ||
        !variable->requires_grad.state()->value || variable->family.is_accounted_for())
      continue;
    fail(op, "the loss depends on a Variable of shape ", variable->value.get().shape(),
         " that nothing trains or saves. Pass its layer to add() or the Variable to an optimizer; "
         "if it is meant to stay fixed, freeze it with set_requires_grad(false)");
  }
}

void refuse_unrelated_loss(const char* op) {
  fail(op, "the loss depends on none of the parameters that it was given; they may be another ",
       "model's, or a detach() or NoGrad may lie between them and the loss");
}

}  // namespace reel::detail
