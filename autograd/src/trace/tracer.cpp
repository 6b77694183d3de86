#include "trace/tracer.h"

#include <reel/internal/blocks.h>

#include <algorithm>
#include <ranges>

namespace reel::detail {
namespace {

/// An array takes this much memory beside its elements.
constexpr int64_t array_overhead = 256;

}  // namespace

std::shared_ptr<const Layout> Tracer::shared_layout(const Layout& layout) {
  for (const std::shared_ptr<const Layout>& known : recent_layouts_) {
    if (same_layout(*known, layout) &&
        std::equal(layout.strides, layout.strides + layout.rank, known->strides))
      return known;
  }
  constexpr size_t most_recent = 8;
  if (recent_layouts_.size() == most_recent) recent_layouts_.erase(recent_layouts_.begin());
  return recent_layouts_.emplace_back(std::make_shared<Layout>(layout));
}

size_t Tracer::add_value(const Tensor& x, Tensor constant) {
  graph.values.push_back({shared_layout(layout_of(x)), std::move(constant)});
  identify(x, graph.values.size() - 1);
  return graph.values.size() - 1;
}

void Tracer::identify(const Tensor& x, size_t value) {
  if (!graph.values[value].constant.defined()) {
    arrays_.push_back(Access::share(Access::array(x), nullptr));
    held_bytes_ += layout_of(x).bytes + array_overhead;
  }
  values_[Access::array(x)] = value;
}

std::optional<size_t> Tracer::value_of(const Tensor& x) const {
  const auto found = values_.find(Access::array(x));
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

bool Tracer::has_computed(const Tensor& x) const {
  const std::optional<size_t> value = value_of(x);
  return value && !graph.values[*value].constant.defined();
}

std::optional<size_t> Tracer::taped_input(const Tensor& x) const {
  const auto found = taped_inputs_.find(Access::array(x));
  if (found == taped_inputs_.end() || found->second.node != Access::node(x)) return {};
  return found->second.position;
}

Route Tracer::route_of(const Tensor& x) {
  if (!x.requires_grad()) return {false};
  // An input is known by its array, since another input may have the same entry.
  if (!taped_inputs_.empty() && taped_input(x)) return {true};
  return routes_.route_of(entry_of(x), graph.entries);
}

Graph::Use Tracer::use_of(const Tensor& x, bool is_taped) {
  const std::optional<size_t> known = value_of(x);
  const size_t value = known ? *known : add_value(x, Access::share(Access::array(x), nullptr));
  const Route route = is_taped ? route_of(x) : Route{false};
  return route.use_of(value);
}

Tensor Tracer::add_input(const Tensor& x) {
  Tensor alias = alias_of(x);
  if (alias.requires_grad())
    taped_inputs_[Access::array(alias)] = {Access::node(x), graph.inputs.size()};
  graph.inputs.push_back(x.defined() ? std::optional(add_value(alias)) : std::nullopt);
  return alias;
}

void Tracer::add_result(const Tensor& x, std::optional<size_t> replaces) {
  graph.results.push_back(
      {x.defined() ? std::optional(use_of(x, true)) : std::nullopt, segment_, replaces});
}

void Tracer::add_guard(const Tensor& condition, bool outcome) {
  Graph::Guard guard{segment_, use_of(condition, false).value};
  guard.next[outcome ? 1 : 0] = ++segment_;
  graph.guards.push_back(guard);
}

void Tracer::on_root(const Tensor& root, const Tensor* source) {
  routes_.add(root, source ? route_of(*source) : Route{false}, Routes::no_op);
}

void Tracer::on_apply(const Call& call, std::span<const Tensor> outputs) {
  Graph::Op op{call.prim, call.attributes, {}, {}, segment_};
  const bool is_taped = outputs[0].requires_grad();
  op.inputs.reserve(call.inputs.size());
  for (const Tensor* input : call.inputs) op.inputs.push_back(use_of(*input, is_taped));
  if (is_taped)
    routes_.add(outputs[0], {std::ranges::any_of(op.inputs, &Graph::Use::is_taped)},
                graph.ops.size());
  add_op(std::move(op), outputs);
  // Such a run is not repeated, so the large blocks that it frees would only raise the peak.
  if (runs_once() && layout_of(outputs[0]).bytes >= 1 << 20) trim_cached_blocks(size_t{16} << 20);
}

void Tracer::add_routes(const NestedCall& call, Route route, size_t op) {
  if (call.whole.requires_grad()) routes_.add(call.whole, route, op);
  for (const Tensor& output : call.outputs) {
    if (output.requires_grad()) routes_.add(output, route, op);
  }
}

void Tracer::on_nested_call(const NestedCall& call) {
  Graph::Op op{.prim = Prim::nested, .segment = segment_, .callee = call.callee};
  for (const Tensor& input : call.operands)
    op.inputs.push_back(use_of(input, call.whole.requires_grad()));
  add_routes(call, {std::ranges::any_of(op.inputs, &Graph::Use::is_taped)}, graph.ops.size());
  add_op(std::move(op), call.outputs);
}

void Tracer::add_op(Graph::Op op, std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    if (output.defined()) op.outputs.push_back(add_value(output));
  }
  graph.ops.push_back(std::move(op));
  // Dead values are dropped now and then, so tracing takes little more memory than running does.
  constexpr int64_t slack = int64_t{4} << 20;
  if (held_bytes_ > most_held_bytes_ + slack) {
    let_go();
    most_held_bytes_ = 2 * held_bytes_;
  }
}

// The newest goes first, since a view holds its base.
bool Tracer::let_go() {
  for (Tensor& each : arrays_ | std::views::reverse) {
    if (!layout_of(each).refs.unique()) continue;
    held_bytes_ -= layout_of(each).bytes + array_overhead;
    values_.erase(Access::array(each));
    taped_inputs_.erase(Access::array(each));
    each = {};
  }
  std::erase_if(arrays_, [](const Tensor& each) { return !each.defined(); });
  return arrays_.empty();
}

bool are_all_dropped(Tensors held) {
  for (; !held.empty(); held.pop_back()) {
    if (!layout_of(held.back()).refs.unique()) return false;
  }
  return true;
}

Graph graph_of(const std::function<Tensors(const Tensors&)>& f, const Tensors& arguments) {
  Tracer tracer;
  Tensors stand_ins;
  for (const Tensor& argument : arguments) stand_ins.push_back(tracer.add_input(argument));
  for (const Tensor& result : f(stand_ins)) tracer.add_result(result);
  return std::move(tracer.graph);
}

}  // namespace reel::detail
