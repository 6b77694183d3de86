#include <reel/detail/backward.h>
#include <reel/detail/checks.h>
#include <reel/detail/observer.h>
#include <reel/detail/variable_state.h>
#include <reel/grad.h>

#include <algorithm>
#include <map>

#include "rules/rules.h"

namespace reel {
namespace detail {
namespace {

using Kind = Entry::Kind;

/// A link to an entry that has no slot yet. Links to one entry are neighbours in this order.
struct Link {
  uint64_t sequence;
  Entry* entry;
  uint32_t edge;

  bool operator<(const Link& other) const {
    return sequence != other.sequence ? sequence < other.sequence : std::less()(entry, other.entry);
  }
};

/// Runs one entry, adding to the gradients of those of its inputs that have a slot.
class Propagation {
 public:
  Propagation(Entry& entry, const int32_t* edges, Tensor* gradients)
      : entry_(entry), edges_(edges), gradients_(gradients) {}

  void through_rule(const char* op, Tensor gradient) const {
    const auto derivative = rule_for(entry_.prim).derivative;
    if (!derivative) fail(op, about(entry_.prim).name, " has no derivative");
    int first = 0;
    while (edges_[first] < 0) ++first;
    Step step(entry_, std::move(gradient));
    for (int i = static_cast<int>(entry_.input_count) - 1; i >= first; --i) {
      if (edges_[i] < 0) continue;
      step.input = i;
      step.is_last = i == first;
      step.sum = &gradients_[edges_[i]];
      Tensor result = derivative(step);
      const bool was_scalar = i < 8 && (entry_.scalar_inputs >> i & 1);
      if (was_scalar && result.defined() && !result.is_scalar()) result = sum(result);
      add(i, std::move(result));
    }
  }

  void through_pullback(Tensors gradients) const {
    std::vector<bool> needed(entry_.input_count);
    for (size_t i = 0; i < needed.size(); ++i) needed[i] = edges_[i] >= 0;
    const CustomPayload op = entry_.payload<CustomPayload>();
    Tensors results = op->pull_back(entry_, std::move(gradients), needed);
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) add(static_cast<int>(i), std::move(results[i]));
    }
  }

  void add(int input, Tensor gradient) const {
    if (!gradient.defined()) return;
    Tensor& total = gradients_[edges_[input]];
    total = total.defined() ? apply(Prim::add, {}, std::move(total), std::move(gradient))
                            : std::move(gradient);
    Observer::notify(&Observer::on_gradient,
                     RuleResult{entry_, *entry_of(entry_.inputs()[input]), total});
  }

 private:
  Entry& entry_;
  const int32_t* edges_;
  Tensor* gradients_;
};

}  // namespace

Backward::Backward(const char* op, const Tensor& output, std::span<const Tensor> targets)
    : op_(op), output_(output), targets_(targets) {
  Observer::notify(&Observer::on_backward, targets);
  discover();
  prune();
}

// Taking the newest entry first visits each one after all its uses, with no recursion and no map.
void Backward::discover() {
  uint64_t oldest = targets_.empty() ? 0 : UINT64_MAX;
  for (const Tensor& target : targets_) oldest = std::min(oldest, entry_of(target)->sequence);
  // The newest link waits outside the heap, so a chain of ops never touches that.
  PooledList<Link> heap;
  Link newest{};
  slots_.reserve(32);
  edges_.reserve(64);
  const auto link = [&](const Tensor& tensor) __attribute__((always_inline)) {
    const auto edge = static_cast<uint32_t>(edges_.size());
    edges_.push_back(-1);
    Entry* entry = entry_of(tensor);
    if (!entry) return;
    if (entry->sequence < oldest) {
      depends_on_others_ = true;
      return;
    }
    Link found{entry->sequence, entry, edge};
    if (newest.entry ? newest < found : heap.empty() || heap.front() < found)
      std::swap(found, newest);
    if (!found.entry) return;
    heap.push_back(found);
    std::push_heap(heap.begin(), heap.end());
  };
  link(output_);
  std::ranges::for_each(targets_, link);
  while (newest.entry || !heap.empty()) {
    const auto slot = static_cast<int32_t>(slots_.size());
    if (newest.entry) edges_[newest.edge] = slot;
    Entry* entry = newest.entry ? std::exchange(newest.entry, nullptr) : heap.front().entry;
    for (; !heap.empty() && heap.front().entry == entry; heap.pop_back()) {
      edges_[heap.front().edge] = slot;
      std::pop_heap(heap.begin(), heap.end());
    }
    Slot& added = slots_.emplace_back();
    added = {entry, static_cast<uint32_t>(edges_.size()),
             targets_.empty() && entry->kind == Kind::leaf, false};
    for (const Tensor& input : std::span(entry->inputs(), entry->input_count)) link(input);
  }
}

// Cuts each edge that leads to no wanted slot.
void Backward::prune() {
  for (size_t k = 0; k < targets_.size(); ++k) slots_[edges_[1 + k]].wanted = true;
  for (Slot& slot : slots_ | std::views::reverse) {
    for (int32_t& edge : std::span(edges_).subspan(slot.first_edge, slot.entry->input_count)) {
      if (edge >= 0 && !slots_[edge].wanted && !slots_[edge].runs) edge = -1;
      slot.runs = slot.runs || edge >= 0;
    }
    if (slot.entry->kind == Kind::leaf && !slot.wanted) depends_on_others_ = true;
  }
}

std::vector<bool> Backward::reached_targets() const {
  std::vector<bool> is_reached(slots_.size()), results;
  if (edges_[0] >= 0) is_reached[edges_[0]] = true;
  for (size_t at = 0; at < slots_.size(); ++at) {
    const Slot& slot = slots_[at];
    for (const int32_t edge : std::span(edges_).subspan(slot.first_edge, slot.entry->input_count)) {
      if (is_reached[at] && edge >= 0) is_reached[edge] = true;
    }
  }
  for (const int32_t slot : std::span(edges_).subspan(1, targets_.size()))
    results.push_back(is_reached[slot]);
  return results;
}

bool Backward::is_opaque() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) {
    const Entry& entry = *slot.entry;
    return slot.runs && entry.kind == Kind::custom && !entry.released &&
           !entry.payload<CustomPayload>()->can_tape_pullback();
  });
}

PooledList<Tensor> Backward::run(Tensor seed, BackwardOptions options) const {
  PooledList<Tensor> gradients(slots_.size());
  if (edges_[0] < 0) return gradients;
  gradients[edges_[0]] = options.create_graph ? std::move(seed) : seed.detach();
  std::map<size_t, Tensors> bundles;  // for the outputs of custom ops, by slot
  const Scoped taping(modes.recording, options.create_graph);
  const Scoped running(running_entry, nullptr);
  for (size_t at = 0; at < slots_.size(); ++at) {
    const Slot& slot = slots_[at];
    if (!slot.runs || !(gradients[at].defined() || bundles.contains(at))) continue;
    Entry& entry = *slot.entry;
    if (entry.released) {
      fail(op_, "an earlier backward pass released the values that ", entry.name(),
           " saved; give that pass {.retain_graph = true}");
    }
    running_entry = &entry;
    const int32_t* edges = &edges_[slot.first_edge];
    const Propagation propagation(entry, edges, gradients.data());
    Tensor gradient = slot.wanted ? Tensor(gradients[at]) : std::move(gradients[at]);
    if (entry.kind == Kind::primitive) [[likely]] {
      propagation.through_rule(op_, std::move(gradient));
    } else if (entry.kind == Kind::root) {
      propagation.add(0, std::move(gradient));
    } else if (entry.kind == Kind::custom) {
      propagation.through_pullback(std::move(bundles.extract(at).mapped()));
    } else {
      Tensors& bundle = bundles[static_cast<size_t>(edges[0])];
      bundle.resize(std::max(bundle.size(), entry.payload<size_t>() + 1));
      bundle[entry.payload<size_t>()] = std::move(gradient);
    }
    if (!options.retain_graph && !options.create_graph) entry.release();
  }
  return gradients;
}

Tensors Backward::reached_gradients(Tensor seed, BackwardOptions options) const {
  const PooledList<Tensor> all = run(std::move(seed), options);
  Tensors results;
  results.reserve(targets_.size());
  for (size_t k = 0; k < targets_.size(); ++k) {
    const Tensor& found = all[edges_[1 + k]];
    results.push_back(options.create_graph || !found.defined() ? found : found.detach());
  }
  return results;
}

Tensors Backward::gradients(Tensor seed, BackwardOptions options) const {
  Tensors results = reached_gradients(std::move(seed), options);
  for (size_t k = 0; k < results.size(); ++k) {
    if (!results[k].defined()) results[k] = zeros_like(targets_[k]);
  }
  return results;
}

void Backward::accumulate(Tensor seed, BackwardOptions options) const {
  PooledList<Tensor> all = run(std::move(seed), options);
  const Scoped taping(modes.recording, options.create_graph);
  for (size_t at = 0; at < slots_.size(); ++at) {
    if (!slots_[at].wanted || !all[at].defined()) continue;
    if (const auto owner = slots_[at].entry->payload<LeafOwner>().lock()) {
      owner->add_gradient(std::move(all[at]));
    }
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
    layout_of("grad", inputs[k]);
    if (inputs[k].requires_grad()) continue;
    fail("grad", "input ", k, " takes no gradient: it is frozen, detached, made under NoGrad, ",
         "or comes from no Variable");
  }
  if (inputs.empty()) return {};
  if (!output.requires_grad() && !modes.recording) {
    fail("grad", "the output is not on the tape, since NoGrad is in force; compute it outside of ",
         "NoGrad, or use value_and_grad(), which tapes its function");
  }
  return Backward("grad", output, inputs).gradients(std::move(seed), options);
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
