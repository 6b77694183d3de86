// Reverse mode: a sweep over the tape from the newest entry.
#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/variable_state.h>

#include <algorithm>
#include <cassert>
#include <map>

#include "tape/compound_op.h"
#include "tape/hidden_zeros.h"
#include "tape/rule.h"
#include "tape/tape_observer.h"

namespace reel {
namespace detail {
namespace {

using Kind = Entry::Kind;

[[gnu::always_inline]] inline void add_to(Tensor& total, Tensor&& term) {
  if (total.defined()) {
    total = apply(Prim::add, {}, std::move(total), std::move(term));
  } else {
    total = std::move(term);
  }
}

bool is_view(const Entry& entry) {
  return entry.kind == Kind::primitive && entry.prim == Prim::view;
}

/// Runs one entry, adding to the gradients of those of its inputs that have a slot.
class Propagation {
 public:
  Propagation(Entry& entry, const int32_t* edges, Tensor* gradients)
      : entry_(entry), edges_(edges), gradients_(gradients) {}

  void through_rule(const char* op, Tensor&& gradient) const {
    const auto pull = rule_for(entry_.prim).pull;
    if (!pull) fail(op, about(entry_.prim).name, " has no derivative");
    int first = 0;
    while (edges_[first] < 0) ++first;
    Pull step(entry_, std::move(gradient));
    for (int i = static_cast<int>(entry_.input_count) - 1; i >= first; --i) {
      if (edges_[i] < 0) continue;
      step.input = i;
      step.is_last = i == first;
      step.sum = &gradients_[edges_[i]];
      Tensor result = pull(step);
      const bool was_scalar = i < 8 && (entry_.scalar_inputs >> i & 1);
      if (was_scalar && result.defined() && !result.is_scalar()) result = sum(result);
      add(i, std::move(result));
    }
  }

  void through_pullback(Tensors gradients) const {
    std::vector<bool> needed(entry_.input_count);
    for (size_t i = 0; i < needed.size(); ++i) needed[i] = edges_[i] >= 0;
    if (std::ranges::count(needed, true) == 0) return;
    const SharedOp op = entry_.payload<SharedOp>();
    Tensors results = op->pull_back(entry_, std::move(gradients), needed);
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) add(static_cast<int>(i), std::move(results[i]));
    }
  }

  void add(int input, Tensor&& gradient) const {
    if (!gradient.defined()) return;
    Tensor& total = gradients_[edges_[input]];
    add_to(total, std::move(gradient));
    Observer::notify(&TapeObserver::on_gradient,
                     RuleResult{entry_, *entry_of(entry_.inputs()[input]), total});
  }

 private:
  Entry& entry_;
  const int32_t* edges_;
  Tensor* gradients_;
};

/// An output need not use each variable. But an intermediate result that it does not use is nearly
/// always a mistake, such as `x[0]` written a second time.
void require_reached(const Subtape& pass, const Tensors& inputs) {
  const auto is_variable = [](const Tensor& input) {
    Entry& entry = *entry_of(input);
    return entry.kind == Kind::leaf || entry.kind == Kind::root || entry.has_been_target();
  };
  if (std::ranges::all_of(inputs, is_variable)) return;
  const std::vector<bool> is_reached = pass.reached_targets();
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (is_reached[k] || is_variable(inputs[k])) continue;
    fail("grad", "the output was not computed from input ", k,
         ", which is no Variable. For a part such as x[0], take the gradient in x and index that. "
         "{.allow_unused = true} gives zeros");
  }
}

}  // namespace

void Subtape::pull_to_inner_targets(Entry& whole, const Tensors& bundle, Tensor* gradients) const {
  std::vector<int32_t> done;
  for (const auto& [target, output, entry] : inner_targets_) {
    const auto others = std::ranges::count_if(bundle, &Tensor::defined) -
                        (output < bundle.size() && bundle[output].defined() ? 1 : 0);
    if (entry != &whole || others == 0 || std::ranges::count(done, slot_of_target(target)) > 0)
      continue;
    done.push_back(slot_of_target(target));
    Tensor more = SharedOp(whole.payload<SharedOp>())->pull_to_output(whole, bundle, output);
    if (more.defined()) add_to(gradients[done.back()], std::move(more));
  }
}

// The gradient of x[i][j] would otherwise fill a whole row for x[i], and a loop over j take
// quadratic time.
bool Subtape::pull_past_views(size_t at, Tensor& gradient, Tensor* gradients) const {
  constexpr int64_t least_gain = 64;
  const auto source_of = [&](size_t slot) {
    return static_cast<size_t>(edges_[slots_[slot].first_edge]);
  };
  const auto is_passed = [&](size_t slot) {
    return is_view(*slots_[slot].entry) && slots_[slot].runs && !slots_[slot].wanted;
  };
  size_t source = source_of(at);
  if (!is_passed(source) || is_observed()) return false;
  ViewAttrs map = slots_[at].entry->payload<ViewAttrs>();
  if (count_of(op_, map.from) < least_gain * gradient.numel()) return false;
  for (; is_passed(source); source = source_of(source))
    map = composed(slots_[source].entry->payload<ViewAttrs>(), map);
  Pull step(*slots_[at].entry, std::move(gradient));
  step.is_last = true;
  step.sum = &gradients[source];
  add_to(gradients[source], pull_through_view(step, map));
  return true;
}

PooledList<Tensor> Subtape::run_backward(std::span<Tensor> seeds, BackwardOptions options) const {
  assert(seeds.size() == output_count_);
  PooledList<Tensor> gradients(slots_.size());
  std::map<size_t, Tensors> bundles;  // for the outputs of compound ops, by slot
  const Scoped taping(modes.taping, options.create_graph);
  TapeObserver* const observer = options.create_graph ? nullptr : TapeObserver::innermost();
  if (observer && observer->intercept_pass({*this, seeds, options.retain_graph, gradients}))
    return gradients;
  for (size_t k = 0; k < seeds.size(); ++k) {
    if (edges_[k] == no_slot || !seeds[k].defined()) continue;
    Tensor seed = std::move(seeds[k]);
    if (!options.create_graph && seed.requires_grad()) seed = seed.detach();
    add_to(gradients[edges_[k]], std::move(seed));
  }
  const Scoped running(running_entry, nullptr);
  const auto hidden_zeros = has_poles_ ? HiddenZeros::of(*this, options.create_graph) : nullptr;
  for (size_t at = 0; at < slots_.size(); ++at) {
    const Slot& slot = slots_[at];
    if (!slot.runs || !(gradients[at].defined() || bundles.contains(at))) continue;
    Entry& entry = *slot.entry;
    if (entry.released) refuse_released(entry);
    running_entry = &entry;
    const int32_t* edges = &edges_[slot.first_edge];
    const Propagation propagation(entry, edges, gradients.data());
    Tensor gradient = slot.wanted ? Tensor(gradients[at]) : std::move(gradients[at]);
    if (hidden_zeros) [[unlikely]]
      hidden_zeros->pull(at, gradient, gradients.data());
    if (entry.kind == Kind::primitive) [[likely]] {
      if (!is_view(entry) || (hidden_zeros && hidden_zeros->concerns(at)) ||
          !pull_past_views(at, gradient, gradients.data()))
        propagation.through_rule(op_, std::move(gradient));
    } else if (entry.kind == Kind::root) {
      propagation.add(0, std::move(gradient));
    } else if (entry.kind == Kind::compound) {
      pull_to_inner_targets(entry, bundles[at], gradients.data());
      propagation.through_pullback(std::move(bundles.extract(at).mapped()));
    } else {
      Tensors& bundle = bundles[static_cast<size_t>(edges[0])];
      bundle.resize(std::max(bundle.size(), entry.payload<size_t>() + 1));
      bundle[entry.payload<size_t>()] = std::move(gradient);
    }
    const auto leads_on = [&] {
      return std::ranges::any_of(edges_of(slot), [](int32_t edge) { return edge != no_slot; });
    };
    if (!options.retain_graph && !options.create_graph &&
        (entry.kind != Kind::compound || leads_on()))
      entry.release();
  }
  if (observer) observer->on_pass_end({*this, {}, options.retain_graph, gradients});
  return gradients;
}

Tensors Subtape::reached_gradients(std::span<Tensor> seeds, BackwardOptions options) const {
  PooledList<Tensor> all = run_backward(seeds, options);
  Tensors results(targets_.size());
  for (size_t k = 0; k < results.size(); ++k) {
    if (slot_of_target(k) == no_slot) continue;
    Tensor& found = all[slot_of_target(k)];
    if (found.defined()) results[k] = options.create_graph ? found : found.detach();
    if (reach_ == Reach::up_to_targets) found = {};
  }
  return results;
}

Tensors Subtape::gradients(Tensor seed, BackwardOptions options) const {
  Tensors results = reached_gradients({&seed, 1}, options);
  for (size_t k = 0; k < results.size(); ++k) {
    if (!results[k].defined()) results[k] = zeros_like(targets_[k]);
  }
  return results;
}

void Subtape::accumulate(Tensor seed, BackwardOptions options) const {
  PooledList<Tensor> all = run_backward({&seed, 1}, options);
  const Scoped taping(modes.taping, options.create_graph);
  std::shared_ptr<VariableStates> reached;  // for the first step of an optimizer
  for (size_t at = 0; at < slots_.size(); ++at) {
    if (!slots_[at].wanted || !all[at].defined()) continue;
    const auto owner = slots_[at].entry->payload<LeafOwner>().lock();
    if (!owner) continue;
    owner->add_gradient(std::move(all[at]));
    if (!owner->awaits_first_step) continue;
    if (!reached) {
      reached = std::make_shared<VariableStates>();
      for (const Slot& slot : slots_) {
        if (slot.wanted) reached->push_back(slot.entry->payload<LeafOwner>());
      }
    }
    const std::lock_guard lock(*owner->gradient.mutex());
    owner->companions = reached;
  }
}

Tensor unit_seed(const char* op, const Tensor& output) {
  if (layout_of(op, output).numel != 1) {
    fail(op, "needs an output of one element, got shape ", output.shape(),
         "; use sum() or mean(), or vjp()");
  }
  require_floating(op, output);
  return ones_like(output);
}

}  // namespace detail

Tensors grad(const Tensor& output, const Tensors& inputs, BackwardOptions options) {
  using namespace detail;
  Tensor seed = unit_seed("grad", output);
  for (size_t k = 0; k < inputs.size(); ++k) {
    require_defined("grad", inputs[k]);
    if (inputs[k].requires_grad()) continue;
    fail("grad", "input ", k, " takes no gradient: it is frozen, detached, made under NoGrad, ",
         "or comes from no Variable");
  }
  if (inputs.empty()) return {};
  if (!output.requires_grad() && !modes.taping) {
    fail("grad", "the output is not on the tape, since NoGrad is in force; compute it outside of ",
         "NoGrad, or use value_and_grad(), which tapes its function");
  }
  if (!output.requires_grad() && !options.allow_unused) {
    fail("grad",
         "the output is not on the tape: it is a constant, is detached, or comes from NoGrad, ",
         "from a solver without {.differentiable = true}, or from a grad() without ",
         "{.create_graph = true}. {.allow_unused = true} gives zeros");
  }
  const Subtape pass("grad", output, inputs);
  if (!options.allow_unused) require_reached(pass, inputs);
  for (const Tensor& input : inputs) entry_of(input)->mark_as_target();
  Tensors gradients = pass.gradients(std::move(seed), options);
  if (!options.create_graph) return gradients;
  // A constant gradient joins the tape of its input, so that its own gradient is 0 and no error.
  const Scoped taping(modes.taping, true);
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (!gradients[k].requires_grad()) gradients[k] = where(scalar(true), gradients[k], inputs[k]);
  }
  return gradients;
}

Tensor grad(const Tensor& output, const Tensor& input, BackwardOptions options) {
  return std::move(grad(output, Tensors{input}, options)[0]);
}

Tensors grad(const Tensor& output, std::initializer_list<Tensor> inputs, BackwardOptions options) {
  return grad(output, Tensors(inputs), options);
}

Tensors grad(const Tensor& output, const std::vector<Variable>& inputs, BackwardOptions options) {
  return grad(output, Tensors(inputs.begin(), inputs.end()), options);
}

}  // namespace reel
