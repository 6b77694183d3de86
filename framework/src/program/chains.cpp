#include "program/chains.h"

#include <algorithm>
#include <map>

namespace reel::detail {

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
