#include "compile/follower.h"

#include <reel/detail/fail.h>
#include <reel/internal/subtape.h>

#include <algorithm>
#include <cstring>

namespace reel::detail::replay {
namespace {

bool is_pending_value(const Tensor& x) { return x.defined() && is_pending(layout_of(x)); }
/// Whether anyone but the follower holds a pending value.
bool is_awaited(const Tensor& x) { return is_pending_value(x) && !layout_of(x).refs.unique(); }

/// Nearly every literal is a number, which needs no more than this.
bool is_literal(const Tensor& literal, const Tensor& x) {
  const Layout &a = layout_of(literal), &b = layout_of(x);
  if (a.rank != 0 || b.rank != 0 || b.device >= 0 || a.dtype != b.dtype || !is_floating(a.dtype))
    return are_same_constants(literal, x);
  return a.dtype == f32 ? std::memcmp(a.data, b.data, 4) == 0 : std::memcmp(a.data, b.data, 8) == 0;
}

}  // namespace

Follower::Follower(std::shared_ptr<const Catalog> catalog, Routes& routes, Tensors& entries)
    : catalog_(std::move(catalog)),
      node_(catalog_ ? catalog_->nodes().data() : nullptr),
      routes_(routes),
      entries_(entries) {
  if (node_) values.resize(node_->member.script->graph.values.size());
}

Follower::~Follower() {
  if (settled_ops_ < next_op_) {  // an exception has cut the call short
    const std::lock_guard lock(mutex_);
    abandon_pending_values();
  }
  if (may_have_visitors_) await_visitors();
}

inline bool Follower::match_value(const Script& script, size_t value, const Tensor& x) {
  Tensor& known = values[value];
  if (known.defined()) return Access::array(known) == Access::array(x);
  const auto& [layout, literal] = script.graph.values[value];
  if (!x.defined() || is_pending(layout_of(x))) return false;
  if (literal.defined()) {
    if (!is_literal(literal, x)) return false;
  } else {
    if (!script.is_input[value] || !same_layout(*layout, layout_of(x))) return false;
    (Access::array(known) = Access::array(x))->refs.retain();
  }
  value_count_ = std::max(value_count_, value + 1);
  return true;
}

inline bool Follower::match_use(const Script& script, const Graph::Use& use, const Tensor& x,
                                bool is_taped) {
  if (!match_value(script, use.value, x)) return false;
  if (!is_taped || !x.requires_grad()) return !use.is_taped;
  return routes_.route_of(entry_of(x), entries_).is_that_of(use);
}

bool Follower::attempt(const Script& script, const auto& fits) {
  const size_t before = value_count_;
  if (fits(script)) [[likely]]
    return true;
  while (value_count_ > before) values[--value_count_] = {};
  return false;
}

bool Follower::choose(const auto& fits) {
  if (!node_) return false;
  if (attempt(*node_->member.script, fits)) [[likely]]
    return true;
  const std::lock_guard lock(mutex_);
  const size_t event = position().event();
  // All scripts that part at one event hang on the node that the call has followed up to it.
  if (event != fork_event_ || !fork_parent_) fork_parent_ = node_;
  fork_event_ = event;
  for (const auto& [at, fork] : fork_parent_->forks) {
    if (at != event || fork == node_) continue;
    const Script& script = *fork->member.script;
    if (values.size() < script.graph.values.size()) values.resize(script.graph.values.size());
    if (!attempt(script, fits)) continue;
    node_ = fork;
    return true;
  }
  return false;
}

const Graph::Op* Follower::match(const OpCall& call) {
  const Position at = position();
  const auto fits = [&](const Script& script) {
    if (script.event_at(at) != Script::Event::op) return false;
    const Graph::Op& op = script.graph.ops[at.op];
    if (op.prim != call.prim || op.inputs.size() != call.inputs.size()) return false;
    if (call.callee
            ? !op.callee->is_same(*call.callee)
            : call.attributes.size > 0 && !same_attributes(op.prim, op.attributes, call.attributes))
      return false;
    const bool is_taped =
        call.is_taped &&
        (call.callee || is_floating(script.graph.values[op.outputs[0]].layout->dtype));
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (!match_use(script, op.inputs[i], *call.inputs[i], is_taped)) return false;
    }
    return true;
  };
  return choose(fits) ? &node_->member.script->graph.ops[at.op] : nullptr;
}

void Follower::defer(const Graph::Op& op, Tensor* outputs) {
  const Graph& graph = node_->member.script->graph;
  for (const size_t value : op.outputs) {
    *outputs = pending_tensor(*graph.values[value].layout);
    (Access::array(values[value]) = Access::array(*outputs++))->refs.retain_privately();
  }
  value_count_ = op.outputs.back() + 1;
  next_op_.store(position().op + 1, std::memory_order_release);
  constexpr size_t sweep_length = 48;
  if (value_count_ >= swept_values_ + sweep_length) drop_unheld_values();
}

// Later ops then reuse the same few headers, which stay in the cache.
void Follower::drop_unheld_values() {
  constexpr size_t recent = 8;  // values, which are mostly still operands
  const std::lock_guard lock(mutex_);
  for (; swept_values_ + recent < value_count_; ++swept_values_) {
    Tensor& value = values[swept_values_];
    if (is_pending_value(value) && layout_of(value).refs.unique())
      destroy(std::exchange(Access::array(value), nullptr));
  }
}

void Follower::accept(const Graph::Op& op, std::span<const Tensor> outputs) {
  for (size_t k = 0; k < op.outputs.size(); ++k)
    values[op.outputs[k]] = Access::share(Access::array(outputs[k]), nullptr);
  value_count_ = op.outputs.back() + 1;
  next_op_.store(position().op + 1, std::memory_order_release);
}

bool Follower::is_guarded(const Tensor& condition) {
  return choose([&](const Script& script) {
    return script.event_at(position()) == Script::Event::guard &&
           match_value(script, script.graph.guards[segment_].condition, condition);
  });
}

bool Follower::match_guard(const Tensor& condition, bool outcome) {
  const bool matches = choose([&](const Script& script) {
    if (script.event_at(position()) != Script::Event::guard) return false;
    const Graph::Guard& guard = script.graph.guards[segment_];
    return outcome_of(guard) == outcome && match_value(script, guard.condition, condition);
  });
  if (matches) ++segment_;
  return matches;
}

bool Follower::skip(const BackwardPass& pass) {
  if (!node_) return false;
  const Script& script = *node_->member.script;
  const Position at = position();
  const auto candidates =
      std::ranges::equal_range(script.passes, at.op, {}, &Script::Pass::first_op);
  if (candidates.empty() || script.event_at(at) != Script::Event::op) return false;
  const PooledList<int64_t> signature = signature_of(pass, routes_);
  const auto found = std::ranges::find(candidates, signature, &Script::Pass::signature);
  const auto has_seeds = [&](const Script& /*script*/) {
    return std::ranges::equal(found->seeds, pass.seeds,
                              [&](std::optional<size_t> value, const Tensor& seed) {
                                return value ? match_value(script, *value, seed) : !seed.defined();
                              });
  };
  if (found == candidates.end() || !attempt(script, has_seeds)) return false;
  for (const auto& [slot, value] : found->gradients) {
    const auto& [layout, literal] = script.graph.values[value];
    if (!values[value].defined() && !literal.defined()) values[value] = pending_tensor(*layout);
    pass.gradients[slot] = literal.defined() ? literal : values[value];
  }
  value_count_ = found->value_count;
  next_op_.store(found->end_op, std::memory_order_release);
  for (const size_t slot : found->released) pass.tape.slots()[slot].entry->release();
  return true;
}

bool Follower::match_end(std::span<const Tensor* const> outputs, size_t result_count,
                         bool are_results_taped) {
  return choose([&](const Script& script) {
    if (script.event_at(position()) != Script::Event::end || script.result_count != result_count ||
        script.write_count != outputs.size() - result_count)
      return false;
    for (size_t k = 0; k < outputs.size(); ++k) {
      const std::optional<Graph::Use>& use = script.graph.results[k].use;
      if (use ? !match_use(script, *use, *outputs[k], are_results_taped && k < result_count)
              : outputs[k]->defined())
        return false;
    }
    return true;
  });
}

void Follower::settle() {
  const std::lock_guard lock(mutex_);
  may_have_visitors_ = true;
  try {
    compute_pending_values();
  } catch (...) {
    error = std::current_exception();
    abandon_pending_values();
    throw;
  }
}

// No later op can name a value that nobody holds now, so only the held ones are kept.
void Follower::compute_pending_values() {
  const size_t end = next_op_.load(std::memory_order_acquire);
  if (settled_ops_ == end) return;
  const Graph& graph = node_->member.script->graph;
  const std::span<const Graph::Op> ops =
      std::span(graph.ops).subspan(settled_ops_, end - settled_ops_);
  // The owner goes on while another thread is here, and may use a value and then drop it.
  const bool keeps_all = &modes != owner_;
  const auto is_wanted = [&](size_t value) {
    return keeps_all ? is_pending_value(values[value]) : is_awaited(values[value]);
  };
  const auto is_real = [&](size_t value) {
    return values[value].defined() && !is_pending_value(values[value]);
  };
  PooledList<size_t> uses(graph.values.size());
  PooledList<const Graph::Op*> needed;
  for (const Graph::Op& op : ops | std::views::reverse) {
    const bool is_used = std::ranges::any_of(
        op.outputs, [&](size_t value) { return uses[value] > 0 || is_wanted(value); });
    if (is_real(op.outputs[0]) || !(is_used || checks_values(op))) continue;
    needed.push_back(&op);
    for (const Graph::Use& use : op.inputs) ++uses[use.value];
  }

  const Unobserved unobserved;
  const Scoped untaped(modes.taping, false);
  const Scoped as_recorded(modes.widening, false);
  Values computed(graph.values.size());
  for (const Graph::Op* op : needed | std::views::reverse) {
    Tensors operands;
    for (const auto& [value, is_taped, entry] : op->inputs) {
      const Tensor& given =
          graph.values[value].constant.defined() ? graph.values[value].constant : values[value];
      --uses[value];
      operands.push_back(!computed[value].defined() ? Tensor(given)
                         : uses[value] > 0          ? Tensor(computed[value])
                                                    : std::move(computed[value]));
    }
    const auto keep = [&](auto outputs) {
      for (size_t k = 0; const size_t value : op->outputs) {
        Tensor& output = outputs[k++];
        if (is_wanted(value)) fill(values[value], output);
        if (uses[value] > 0) computed[value] = std::move(output);
      }
    };
    op->callee ? keep(evaluate_unobserved(*op->callee, std::move(operands)))
               : keep(apply_op(*op, operands));
  }
  settled_ops_ = end;
}

void Follower::abandon_pending_values() noexcept {
  const size_t end = next_op_.load(std::memory_order_acquire);
  for (const Graph::Op& op : std::span(node_->member.script->graph.ops).first(end)) {
    for (const size_t value : op.outputs) {
      if (value >= values.size() || !is_pending_value(values[value])) continue;
      may_have_visitors_ = true;
      abandon(values[value]);
    }
  }
  settled_ops_ = end;
}

bool Follower::has_lost_values() const {
  const auto is_held = [&](size_t value) {
    return values[value].defined() && !layout_of(values[value]).refs.unique() &&
           is_abandoned(layout_of(values[value]));
  };
  return std::ranges::any_of(std::views::iota(size_t{0}, values.size()), is_held);
}

// Only a view can have been pending. To miss a value that was accepted merely makes an input of its
// part.
bool Follower::has_computed(const Tensor& x) const {
  const Script& script = *node_->member.script;
  for (size_t value = value_count_; layout_of(x).base && value-- > 0;) {
    if (Access::array(values[value]) == Access::array(x)) return !script.is_input[value];
  }
  return false;
}

void Follower::finish(const std::function<void()>& replay) {
  const Script& script = *node_->member.script;
  const auto count_awaited = [&](auto&& range, auto value_of) {
    return std::ranges::count_if(
        range, [&](const auto& each) { return is_awaited(values[value_of(each)]); });
  };
  const auto awaited = count_awaited(std::views::iota(size_t{0}, value_count_), std::identity());
  // A value that escapes on this call alone is not among the program's results.
  if (awaited > 0 && awaited > count_awaited(script.escapes(), [](const Graph::Result& result) {
                       return result.use->value;
                     }))
    settle();
  const std::lock_guard lock(mutex_);
  may_have_visitors_ = may_have_visitors_ || awaited > 0;
  // A computed view of a Variable would keep that from being updated in place.
  for (size_t value = 0; value < value_count_; ++value) {
    if (values[value].defined() && !script.is_input[value] && !is_awaited(values[value]))
      values[value] = {};
  }
  try {
    replay();
  } catch (...) {
    error = std::current_exception();
    abandon_pending_values();
    throw;
  }
  settled_ops_ = next_op_;
}

}  // namespace reel::detail::replay
