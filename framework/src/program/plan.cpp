#include <reel/detail/fail.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "program/chains.h"

namespace reel::detail {

StoredAttributes::StoredAttributes(Attributes attributes)
    : words_((attributes.size + 7) / 8), size_(attributes.size) {
  if (size_ > 0) std::memcpy(words_.data(), attributes.bytes, size_);
}

Place Plan::add(Buffer::Kind kind, const Layout& layout, Tensor constant) {
  buffers.push_back({kind, layout, std::move(constant)});
  buffers.back().layout.data = nullptr;
  return whole(static_cast<int>(buffers.size()) - 1);
}

bool Plan::covers(const Place& place) const {
  const Layout& all = buffers[place.buffer].layout;
  return place.dense && all.dense && place.offset == 0 && place.numel == all.numel;
}

bool Plan::reads_in_order(const PlanStep& member, const Place& input) const {
  const Loops<1> access = access_of(member, input);
  return covers(input) &&
         (member.count() == 1 || (access.depth == 1 && access.inner_stride(0) == 1));
}

bool same_place(const Place& a, const Place& b) {
  if (a.buffer != b.buffer || a.offset != b.offset || !same_sizes(a, b)) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.sizes[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool checks_values(Prim prim) {
  return prim == Prim::gather || prim == Prim::scatter_add || prim == Prim::cross_entropy ||
         prim == Prim::solve || prim == Prim::cholesky;
}

std::string name_of(const PlanStep& step) {
  constexpr const char* reducers[] = {"sum", "prod", "max", "min", "norm"};
  constexpr size_t most_named = 8;
  std::string name;
  if (step.prim == Prim::reduce) {
    name = reducers[static_cast<size_t>(step.attributes.as<ReduceAttrs>().reducer)];
    if (step.joins_pieces) name += " of pieces";
  } else if (!step.is_chain()) {
    const bool copies = step.prim == Prim::convert && step.inputs[0].dtype == step.outputs[0].dtype;
    name = copies ? "copy" : about(step.prim).name;
  }
  for (size_t k = 0; k < step.chain.size() && k < most_named; ++k) {
    name += join(name.empty() ? "" : "+", name_of(step.chain[k]));
  }
  return step.chain.size() > most_named ? join(name, "+", step.chain.size() - most_named, " more")
                                        : name;
}

ChainOperands::ChainOperands(const Plan& plan, const PlanStep& step) {
  std::map<int, int> computed;                 // buffer, value
  std::map<std::vector<int64_t>, int> loaded;  // buffer, offset and access; value
  for (const PlanStep& member : step.chain) {
    const Place& output = member.outputs[0];
    if (plan.buffers[output.buffer].kind == Buffer::Kind::unstored) continue;
    computed.emplace(output.buffer, operands.size());
    operands.push_back({output, loops_in_order_of(output, output), true});
  }
  int unstored = 0;  // counted downwards, until the number of operands is known
  for (const PlanStep& member : step.chain) {
    std::vector<int> inputs;
    for (const Place& input : member.inputs) {
      if (const auto found = computed.find(input.buffer); found != computed.end()) {
        inputs.push_back(found->second);
        continue;
      }
      const Loops<1> access = access_of(member, input);
      std::vector<int64_t> key{input.buffer, input.offset};
      key.insert(key.end(), access.sizes, access.sizes + access.depth);
      key.insert(key.end(), access.strides[0], access.strides[0] + access.depth);
      const auto [found, is_new] = loaded.emplace(std::move(key), operands.size());
      if (is_new) operands.push_back({input, access, false});
      inputs.push_back(found->second);
    }
    const auto [found, is_unstored] = computed.emplace(member.outputs[0].buffer, unstored - 1);
    if (is_unstored) --unstored;
    members.push_back({found->second, std::move(inputs)});
  }
  const auto count = static_cast<int>(operands.size());
  const auto renumber = [&](int& value) { value = value < 0 ? count - 1 - value : value; };
  for (Member& member : members) {
    renumber(member.output);
    std::ranges::for_each(member.inputs, renumber);
  }
  value_count = count - unstored;
}

}  // namespace reel::detail
