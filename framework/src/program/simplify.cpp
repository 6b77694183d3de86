// The passes that take work away.
#include <reel/detail/thread_state.h>

#include <algorithm>
#include <bit>
#include <map>

#include "core/outputs.h"
#include "program/plan.h"

namespace reel::detail {
namespace {

void describe(std::vector<int64_t>& key, const Layout& x) {
  key.insert(key.end(), {static_cast<int64_t>(x.dtype), x.device, x.rank});
  key.insert(key.end(), x.sizes, x.sizes + x.rank);
  key.insert(key.end(), x.strides, x.strides + x.rank);
}

/// Equal for steps that compute the same, if their attributes are equal too.
std::vector<int64_t> key_of(const PlanStep& step) {
  std::vector<int64_t> key{static_cast<int64_t>(step.prim)};
  for (const Place& input : step.inputs) {
    key.insert(key.end(), {input.buffer, input.offset});
    describe(key, input);
  }
  describe(key, step.outputs[0]);
  return key;
}

/// `addend` as the third input of a product that gives `out`, if it can be one.
bool as_addend(const Place& out, Place& addend) {
  if (addend.rank != out.rank) return false;
  if (addend.contiguous) return true;
  const int last = addend.rank - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (addend.strides[axis] != 0 && addend.sizes[axis] != 1) return false;
  }
  if (addend.strides[last] != 1 && addend.sizes[last] != 1) return false;
  addend.numel = addend.sizes[0] = addend.sizes[last];
  addend.strides[0] = addend.rank = 1;
  addend.contiguous = addend.dense = true;
  return true;
}

}  // namespace

void precompute_constants(Graph& graph) {
  constexpr int64_t most_each = 1 << 16;
  int64_t room = int64_t{1} << 21;  // elements
  const Scoped unobserved(modes.observer, nullptr);
  const Scoped untimed(modes.timings, nullptr);
  std::erase_if(graph.ops, [&](const Graph::Op& op) {
    std::vector<const Tensor*> inputs;
    for (const Graph::Use& input : op.inputs) {
      if (!graph.values[input.value].constant.defined()) return false;
      inputs.push_back(&graph.values[input.value].constant);
    }
    const int64_t elements = op.prim == Prim::view ? 0 : graph.values[op.outputs[0]].layout.numel;
    if (elements > std::min(most_each, room)) return false;
    room -= elements;
    Outputs outputs;
    apply({op.prim, op.attributes, inputs}, outputs.data());
    for (size_t k = 0; k < op.outputs.size(); ++k) {
      Graph::Value& value = graph.values[op.outputs[k]];
      value.constant = std::move(outputs[k]);
    }
    return true;
  });
}

void merge_common_steps(Plan& plan) {
  std::vector<int> renamed(plan.buffers.size(), -1);
  const auto rename = [&](Place& place) {
    if (place.buffer >= 0 && renamed[place.buffer] >= 0) place.buffer = renamed[place.buffer];
  };
  std::map<std::vector<int64_t>, std::vector<size_t>> kept;  // the steps with each key
  for (PlanStep& step : std::exchange(plan.steps, {})) {
    each_input(step, rename);
    std::vector<size_t>& alike = kept[key_of(step)];
    const auto same = std::ranges::find_if(alike, [&](size_t at) {
      return is_elementwise(step.prim) ||
             structure_of(step.prim).are_equal(step.attributes, plan.steps[at].attributes);
    });
    if (same == alike.end()) {
      alike.push_back(plan.steps.size());
      plan.steps.push_back(std::move(step));
      continue;
    }
    for (size_t k = 0; k < step.outputs.size(); ++k) {
      renamed[step.outputs[k].buffer] = plan.steps[*same].outputs[k].buffer;
    }
  }
  for (Plan::Result& result : plan.results) rename(result.place);
}

void drop_dead_steps(Plan& plan) {
  std::vector<bool> needed(plan.buffers.size());
  for (const Plan::Result& result : plan.results) {
    if (result.place.buffer >= 0) needed[result.place.buffer] = true;
  }
  std::vector<PlanStep> kept;
  for (PlanStep& step : plan.steps | std::views::reverse) {
    bool lives = about(step.prim).fails == Fails::values;
    each_output(step, [&](const Place& output) { lives = lives || needed[output.buffer]; });
    if (!lives) continue;
    each_input(step, [&](const Place& input) { needed[input.buffer] = true; });
    kept.push_back(std::move(step));
  }
  plan.steps.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
  for (size_t buffer = 0; buffer < needed.size(); ++buffer) {
    if (!needed[buffer]) plan.buffers[buffer].constant = {};
  }
}

// The product moves down to the sum, and the one that it leaves behind is dead.
void absorb_addends(Plan& plan) {
  const std::vector<int> uses = use_counts(plan);
  std::vector<const PlanStep*> writers(plan.buffers.size());
  for (PlanStep& step : plan.steps) {
    for (int k = 0; step.prim == Prim::add && k < 2; ++k) {
      const Place& term = step.inputs[k];
      const PlanStep* product = writers[term.buffer];
      Place addend = step.inputs[1 - k];
      if (!product || product->prim != Prim::matmul || product->inputs.size() > 2 ||
          product->segment != step.segment || uses[term.buffer] > 1 ||
          !same_place(term, product->outputs[0]) || !step.outputs[0].contiguous ||
          !as_addend(term, addend)) {
        continue;
      }
      MatmulAttrs attrs = product->attributes.as<MatmulAttrs>();
      attrs.row_addend = addend.rank == 1;
      step.prim = Prim::matmul;
      step.attributes = Attributes(attrs);
      step.inputs = {product->inputs[0], product->inputs[1], addend};
    }
    writers[step.outputs[0].buffer] = &step;
  }
  drop_dead_steps(plan);
}

}  // namespace reel::detail
