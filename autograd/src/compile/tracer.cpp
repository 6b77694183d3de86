#include "compile/tracer.h"

#include <algorithm>

#include "entry.h"

namespace reel::detail {

Tensors Script::rerun(std::span<const Tensor> inputs, std::span<const Tensor> entries) const {
  Tensors values(trace.values.size()), links(static_cast<size_t>(link_count));
  for (size_t k = 0; k < values.size(); ++k) values[k] = trace.values[k].constant;
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (trace.inputs[k] >= 0) values[trace.inputs[k]] = inputs[k];
  }
  for (size_t k = 0; k < sources.size(); ++k) links[sources[k].link] = entries[k];
  const auto tensor_of = [&](int value, int link) {
    if (value < 0) return Tensor();
    return Access::share(Access::array(values[value]),
                         link < 0 ? nullptr : Access::node(links[link]));
  };
  for (size_t at = 0; const Trace::Op& op : trace.ops) {
    const Wiring& wiring = wirings[at++];
    Tensors operands(op.inputs.size());
    std::vector<const Tensor*> list(operands.size());
    for (size_t k = 0; k < operands.size(); ++k) {
      operands[k] = tensor_of(op.inputs[k], wiring.inputs[k]);
      list[k] = &operands[k];
    }
    const Scoped taping(modes.recording, wiring.output >= 0);
    Outputs outputs;
    apply({op.prim, op.attributes, list}, outputs.data());
    if (wiring.output >= 0) links[wiring.output] = outputs[0];
    for (size_t k = 0; k < op.outputs.size(); ++k) values[op.outputs[k]] = std::move(outputs[k]);
  }
  Tensors results;
  for (size_t k = 0; k < result_links.size(); ++k) {
    results.push_back(tensor_of(trace.results[k].value, result_links[k]));
  }
  return results;
}

int Tracer::add_value(const Tensor& x) {
  script.trace.values.push_back({layout_of(x), {}});
  return values_[Access::array(x)] = static_cast<int>(script.trace.values.size()) - 1;
}

int Tracer::value_of(const Tensor& x) {
  if (!x.defined()) return -1;
  if (const auto found = values_.find(Access::array(x)); found != values_.end())
    return found->second;
  const int value = add_value(x);
  script.trace.values[value].constant = x.detach();
  return value;
}

void Tracer::add_link(const Tensor& x, int link) {
  links_[Access::node(x)] = link;
  nodes_.push_back(Access::share(nullptr, Access::node(x)));
}

int Tracer::link_of(const Tensor& x) {
  Node* const node = Access::node(x);
  if (!node) return -1;
  // An input is known by its elements, since another may come with the same entry.
  const auto input = input_links_.find(Access::array(x));
  if (input != input_links_.end() && input->second.first == node) return input->second.second;
  if (const auto found = links_.find(node); found != links_.end()) return found->second;
  const auto [found, is_new] = held_links_.emplace(node, script.link_count);
  if (is_new) script.sources.push_back({script.link_count++, -1, Access::share(nullptr, node)});
  return found->second;
}

Tensor Tracer::add_input(const Tensor& x) {
  Tensor alias = alias_of(x);
  const auto position = static_cast<int>(script.trace.inputs.size());
  script.trace.inputs.push_back(x.defined() ? add_value(alias) : -1);
  if (x.defined()) arrays_.push_back(alias.detach());
  if (x.requires_grad()) {
    input_links_[Access::array(alias)] = {Access::node(x), script.link_count};
    script.sources.push_back({script.link_count++, position, {}});
  }
  return alias;
}

void Tracer::add_result(const Tensor& x, int replaces) {
  script.trace.results.push_back({value_of(x), phase_, replaces});
  script.result_links.push_back(link_of(x));
}

void Tracer::on_root(const Tensor& root, const Tensor& x) {
  if (!is_stopped) add_link(root, entry_of(root)->input_count > 0 ? link_of(x) : -1);
}

void Tracer::on_apply(const Call& call, std::span<const Tensor> outputs) {
  if (is_stopped) return;
  Trace::Op op{call.prim, call.attributes, {}, {}, phase_};
  Script::Wiring wiring{{}, -1};
  const bool is_taped = outputs[0].requires_grad();
  for (const Tensor* input : call.inputs) {
    op.inputs.push_back(value_of(*input));
    wiring.inputs.push_back(is_taped ? link_of(*input) : -1);
  }
  if (is_taped) {
    const bool leads_out = std::ranges::any_of(wiring.inputs, [](int link) { return link >= 0; });
    add_link(outputs[0], wiring.output = leads_out ? script.link_count++ : -1);
  }
  for (const Tensor& output : outputs) {
    if (!output.defined()) continue;
    op.outputs.push_back(add_value(output));
    arrays_.push_back(output.detach());
    held_bytes_ += layout_of(output).bytes;
  }
  script.trace.ops.push_back(std::move(op));
  script.wirings.push_back(std::move(wiring));
  // So that recording takes little more memory than running does.
  if (held_bytes_ > most_held_bytes_ + (int64_t{16} << 20)) {
    let_go();
    most_held_bytes_ = 2 * held_bytes_;
  }
}

// Newest first, as an entry holds older ones and their arrays, and a view its base.
bool Tracer::let_go() {
  for (Tensor& each : nodes_ | std::views::reverse) {
    if (!Access::node(each)->refs.unique()) continue;
    links_.erase(Access::node(each));
    each = {};
  }
  std::erase_if(nodes_, [](const Tensor& each) { return !each.requires_grad(); });
  for (Tensor& each : arrays_ | std::views::reverse) {
    if (!layout_of(each).refs.unique()) continue;
    held_bytes_ -= layout_of(each).bytes;
    values_.erase(Access::array(each));
    input_links_.erase(Access::array(each));
    each = {};
  }
  std::erase_if(arrays_, [](const Tensor& each) { return !each.defined(); });
  return arrays_.empty();
}

}  // namespace reel::detail
