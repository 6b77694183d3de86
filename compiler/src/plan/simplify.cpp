// The passes that take work away.
//
// The gradient of `sum(exp(x))` is recorded as `ones * exp(x)`. Here the product with 1 goes, and
// so does the sum if nobody asks for it.
#include <reel/detail/thread_state.h>
#include <reel/internal/observer.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "core/bytes_hash.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

void describe(std::vector<int64_t>& key, const Layout& x) {
  key.insert(key.end(), {static_cast<int64_t>(x.dtype), x.device, x.rank});
  key.insert(key.end(), x.sizes, x.sizes + x.rank);
  key.insert(key.end(), x.strides, x.strides + x.rank);
}

/// Equal for steps that compute the same, if their attributes are equal too.
std::vector<int64_t> key_of(const PlanStep& step) {
  std::vector<int64_t> key;
  key.reserve(32);
  key.push_back(static_cast<int64_t>(step.prim));
  for (const BufferView& input : step.inputs) {
    key.insert(key.end(), {input.buffer, input.offset});
    describe(key, input);
  }
  describe(key, step.outputs[0]);
  return key;
}

/// `renamed` holds, by buffer, the one that takes its place, or -1.
void rename(const std::vector<int>& renamed, BufferView& view) {
  if (renamed[view.buffer] >= 0) view.buffer = renamed[view.buffer];
}

/// `addend` as the third input of a product that gives `out`, if it can be one.
bool as_addend(const BufferView& out, BufferView& addend) {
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
  const Unobserved unobserved;
  const Scoped untimed(modes.timings, nullptr);
  std::erase_if(graph.ops, [&](const Graph::Op& op) {
    if (op.callee) return false;
    std::vector<const Tensor*> inputs;
    for (const Graph::Use& input : op.inputs) {
      if (!graph.values[input.value].constant.defined()) return false;
      // A GPU would report a failure later and only once, and replays would go on without it.
      if (graph.values[input.value].layout->device >= 0 && checks_values(op)) return false;
      inputs.push_back(&graph.values[input.value].constant);
    }
    const int64_t elements = op.prim == Prim::view ? 0 : graph.values[op.outputs[0]].layout->numel;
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

// But for the sign of a zero, a strong product with a finite constant other than 0 is a plain one.
void simplify_products(Plan& plan) {
  const auto number_in = [&](const BufferView& x) {
    const Tensor& constant = plan.buffers[x.buffer].constant;
    const bool repeats =
        std::all_of(x.strides, x.strides + x.rank, [](int64_t stride) { return stride == 0; });
    if (!constant.defined() || x.device >= 0 || !repeats || !is_floating(x.dtype)) return 0.0;
    const char* element = layout_of(constant).as<char>() + x.offset;
    return with_real(x.dtype,
                     [&]<class T>(T) -> double { return *reinterpret_cast<const T*>(element); });
  };
  std::vector<int> renamed(plan.buffers.size(), -1);
  for (PlanStep& step : plan.steps) {
    each_input(step, [&](BufferView& input) { rename(renamed, input); });
    const bool is_product =
        step.prim == Prim::mul || step.prim == Prim::strong_mul || step.prim == Prim::zero_wins;
    for (size_t k = is_product ? 0 : 1; k < 2 && (is_product || step.prim == Prim::strong_div);
         ++k) {
      const double number = number_in(step.inputs[k]);
      if (!std::isnormal(number)) continue;
      step.prim = is_product ? Prim::mul : Prim::div;
      const BufferView &other = step.inputs[1 - k], &out = step.outputs[0];
      if (number == 1 && plan.buffers[other.buffer].kind == Buffer::Kind::temporary &&
          plan.covers(other) && other.device == out.device && same_sizes(other, out) &&
          same_order(other, out)) {
        renamed[out.buffer] = other.buffer;
      }
    }
  }
  each_outward_view(plan, [&](BufferView& view) { rename(renamed, view); });
}

void merge_common_steps(Plan& plan) {
  std::vector<int> renamed(plan.buffers.size(), -1);
  std::unordered_map<size_t, std::vector<size_t>> kept;  // the steps with each hash of a key
  size_t count = 0;                                      // of those, which move to the front
  for (PlanStep& step : plan.steps) {
    each_input(step, [&](BufferView& input) { rename(renamed, input); });
    const std::vector<int64_t> key = key_of(step);
    std::vector<size_t>& alike = kept[BytesHash()(key)];
    while (!alike.empty() &&
           plan.segments[plan.steps[alike.back()].segment].subtree_end <= step.segment)
      alike.pop_back();  // it is on another path
    const auto same = std::ranges::find_if(alike, [&](size_t at) {
      if (step.callee || key_of(plan.steps[at]) != key) return false;
      return same_attributes(step.prim, step.attributes, plan.steps[at].attributes);
    });
    if (same == alike.end()) {
      alike.push_back(count);
      if (PlanStep& front = plan.steps[count++]; &front != &step) front = std::move(step);
      continue;
    }
    for (size_t k = 0; k < step.outputs.size(); ++k) {
      renamed[step.outputs[k].buffer] = plan.steps[*same].outputs[k].buffer;
    }
  }
  plan.steps.resize(count);
  each_outward_view(plan, [&](BufferView& view) { rename(renamed, view); });
}

void drop_dead_steps(Plan& plan) {
  std::vector<bool> needed(plan.buffers.size());
  each_outward_view(plan, [&](const BufferView& view) { needed[view.buffer] = true; });
  for (PlanStep& step : plan.steps | std::views::reverse) {
    bool lives = step.kind == PlanStep::Kind::bands || checks_values(step.prim, step.callee.get());
    each_output(step, [&](const BufferView& output) { lives = lives || needed[output.buffer]; });
    if (!lives) step = {};
    each_input(step, [&](const BufferView& input) { needed[input.buffer] = true; });
  }
  std::erase_if(plan.steps, [](const PlanStep& step) { return step.outputs.empty(); });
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
      const BufferView& term = step.inputs[k];
      const PlanStep* product = writers[term.buffer];
      BufferView addend = step.inputs[1 - k];
      if (!product || product->prim != Prim::matmul || product->inputs.size() > 2 ||
          product->segment != step.segment || uses[term.buffer] > 1 ||
          !same_view(term, product->outputs[0]) || !step.outputs[0].contiguous ||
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

}  // namespace reel::detail::compiler
