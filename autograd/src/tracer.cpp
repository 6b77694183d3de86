#include "tracer.h"

#include <algorithm>
#include <ranges>

namespace reel::detail {

size_t Tracer::add_value(const Tensor& x) {
  graph.values.push_back({layout_of(x), {}});
  return values_[Access::array(x)] = graph.values.size() - 1;
}

size_t Tracer::add_computed(const Tensor& x) {
  arrays_.push_back(Access::share(Access::array(x), nullptr));
  held_bytes_ += layout_of(x).bytes;
  return add_value(x);
}

bool Tracer::has_computed(const Tensor& x) const {
  const auto found = values_.find(Access::array(x));
  return found != values_.end() && !graph.values[found->second].constant.defined();
}

std::optional<size_t> Tracer::taped_input(const Tensor& x) const {
  const auto found = taped_inputs_.find(Access::array(x));
  if (found == taped_inputs_.end() || found->second.node != Access::node(x)) return {};
  return found->second.position;
}

size_t Tracer::place_of(Node* node) {
  const auto [found, is_new] = places_.emplace(node, graph.entries.size());
  if (is_new) graph.entries.push_back(Access::share(nullptr, node));
  return found->second;
}

Tracer::Route Tracer::route_of(const Tensor& x) {
  if (!x.requires_grad()) return {false};
  if (taped_input(x)) return {true};  // known by its array, as another may have the same entry
  const auto found = routes_.find(Access::node(x));
  return found != routes_.end() ? found->second : Route{true, place_of(Access::node(x))};
}

void Tracer::add_route(const Tensor& x, Route route) {
  nodes_.push_back(Access::share(nullptr, Access::node(x)));
  routes_[Access::node(x)] = route;
}

Graph::Use Tracer::use_of(const Tensor& x, bool is_taped) {
  if (are_handles_logged()) log_read(&x, watchable_of(Access::array(x)));
  const auto found = values_.find(Access::array(x));
  const bool is_new = found == values_.end();
  const size_t value = is_new ? add_value(x) : found->second;
  if (is_new) graph.values[value].constant = Access::share(Access::array(x), nullptr);
  const Route route = is_taped ? route_of(x) : Route{false};
  return {value, route.leads_out, route.entry};
}

Tensor Tracer::add_input(const Tensor& x) {
  Tensor alias = alias_of(x);
  if (alias.requires_grad())
    taped_inputs_[Access::array(alias)] = {Access::node(x), graph.inputs.size()};
  graph.inputs.push_back(x.defined() ? std::optional(add_computed(alias)) : std::nullopt);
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
  add_route(root, source ? route_of(*source) : Route{false});
}

void Tracer::on_apply(const Call& call, std::span<const Tensor> outputs) {
  Graph::Op op{call.prim, call.attributes, {}, {}, segment_};
  const bool is_taped = outputs[0].requires_grad();
  for (const Tensor* input : call.inputs) op.inputs.push_back(use_of(*input, is_taped));
  if (is_taped) add_route(outputs[0], {std::ranges::any_of(op.inputs, &Graph::Use::is_taped)});
  add_op(std::move(op), outputs);
}

void Tracer::on_scan(const ScanCall& call) {
  Graph::Op op{.prim = Prim::scan, .segment = segment_, .scan = call.scan};
  const bool is_taped = call.whole.requires_grad();
  for (const Tensor& input : call.operands) op.inputs.push_back(use_of(input, is_taped));
  const Route route{std::ranges::any_of(op.inputs, &Graph::Use::is_taped)};
  if (is_taped) add_route(call.whole, route);
  for (const Tensor& output : call.outputs) {
    if (output.requires_grad()) add_route(output, route);
  }
  add_op(std::move(op), call.outputs);
}

void Tracer::add_op(Graph::Op op, std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    if (output.defined()) op.outputs.push_back(add_computed(output));
  }
  graph.ops.push_back(std::move(op));
  // So that tracing takes little more memory than running does.
  constexpr int64_t slack = int64_t{16} << 20;
  if (held_bytes_ > most_held_bytes_ + slack) {
    let_go();
    most_held_bytes_ = 2 * held_bytes_;
  }
}

// Newest first, as an entry holds older ones and their arrays, and a view its base.
bool Tracer::let_go() {
  for (Tensor& each : nodes_ | std::views::reverse) {
    if (!Access::node(each)->refs.unique()) continue;
    routes_.erase(Access::node(each));
    each = {};
  }
  std::erase_if(nodes_, [](const Tensor& each) { return !each.requires_grad(); });
  for (Tensor& each : arrays_ | std::views::reverse) {
    if (!layout_of(each).refs.unique()) continue;
    held_bytes_ -= layout_of(each).bytes;
    values_.erase(Access::array(each));
    taped_inputs_.erase(Access::array(each));
    each = {};
  }
  std::erase_if(arrays_, [](const Tensor& each) { return !each.defined(); });
  return arrays_.empty();
}

Tensors Tracer::take_held() {
  std::ranges::move(nodes_, std::back_inserter(arrays_));
  nodes_.clear();
  return std::exchange(arrays_, {});
}

bool are_all_dropped(Tensors held) {
  for (; !held.empty(); held.pop_back()) {
    if (held.back().defined() && !layout_of(held.back()).refs.unique()) return false;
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
