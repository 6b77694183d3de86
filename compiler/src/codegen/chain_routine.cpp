// Writes a chain as a routine, and tells which chains machine code can take.
//
// Each member becomes one instruction. A load comes before the first use of an operand, and a store
// after a member whose result lives outside the chain.
#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "codegen/routine.h"
#include "core/array.h"

namespace reel::detail::compiler {
namespace {

/// A longer chain is worth threads and prefetching, which the tiles have.
constexpr int64_t most_loop_elements = 32768;

bool is_along_rows(const Routine& routine, const Loops<1>& access) {
  return routine.product && access.depth == 2 && access.strides[0][0] == 0 &&
         access.inner_stride(0) == 1 && access.inner_size() == routine.product->n;
}

class ChainWriter {
 public:
  ChainWriter(const Plan& plan, std::span<const PlanStep> members, Folding folding)
      : routine{members[0].count(), folding}, plan_(plan), is_on_gpu_(members[0].device() >= 0) {
    for (const PlanStep& member : members) declare(member.outputs[0]);
    for (const PlanStep& member : members) add_member(member);
  }

  ChainWriter(const Plan& plan, const PlanStep& product)
      : routine{.count = product.count(), .product = product_of(product)}, plan_(plan) {
    const BufferView& output = product.outputs[0];
    if (!product.hides_product) declare(output);
    for (const PlanStep& member : product.chain) declare(member.outputs[0]);
    int value = add({Routine::Kind::product, output.dtype});
    if (product.inputs.size() > 2) {
      BufferView addend{output, product.inputs[2].buffer, product.inputs[2].offset};
      if (product.attributes.as<MatmulAttrs>().row_addend)
        std::fill_n(addend.strides, addend.rank - 1, 0);
      classify(addend);
      value = add({.kind = Routine::Kind::apply,
                   .dtype = output.dtype,
                   .prim = Prim::add,
                   .inputs = {value, value_of(product, addend), -1}});
    }
    define(output, value);
    for (const PlanStep& member : product.chain) add_member(member);
    const size_t first = row_length(output) == 1 ? 1 : 0;
    for (const size_t k : {first, 1 - first}) routine.operands.push_back({product.inputs[k]});
  }

  Routine routine;

 private:
  void declare(const BufferView& output) {
    if (plan_.buffers[output.buffer].kind == Buffer::Kind::unstored) return;
    stored_.emplace(output.buffer, routine.operands.size());
    routine.operands.push_back({output, loops_in_order_of(output, output), true});
  }

  void define(const BufferView& output, int value) {
    computed_[output.buffer] = value;
    if (const auto stored = stored_.find(output.buffer); stored != stored_.end())
      add({.kind = Routine::Kind::store,
           .dtype = output.dtype,
           .inputs = {value, -1, -1},
           .operand = stored->second,
           .stride = 1});
  }

  int add(const Routine::Instruction& instruction) {
    routine.instructions.push_back(instruction);
    return static_cast<int>(routine.instructions.size()) - 1;
  }

  int value_of(const PlanStep& member, const BufferView& input) {
    if (const auto found = computed_.find(input.buffer); found != computed_.end())
      return found->second;
    const Loops<1> access = access_of(member, input);
    std::vector<int64_t> key{input.buffer, input.offset};
    key.insert(key.end(), access.sizes, access.sizes + access.depth);
    key.insert(key.end(), access.strides[0], access.strides[0] + access.depth);
    const auto [found, is_new] = loaded_.emplace(std::move(key), routine.instructions.size());
    if (!is_new) return found->second;
    Routine::Instruction instruction{Routine::Kind::load, input.dtype};
    if (is_on_gpu_ &&
        input.device < 0) {  // a constant number, since all others have been sent over
      instruction.kind = Routine::Kind::constant;
      std::memcpy(&instruction.number,
                  layout_of(plan_.buffers[input.buffer].constant).as<char>() + input.offset,
                  size_of(input.dtype));
    } else {
      instruction.operand = static_cast<int32_t>(routine.operands.size());
      instruction.stride = is_along_rows(routine, access)
                               ? Routine::along_rows
                               : static_cast<int32_t>(access.inner_stride(0));
      routine.operands.push_back({input, access});
    }
    return add(instruction);
  }

  void add_member(const PlanStep& member) {
    const BufferView& output = member.outputs[0];
    Routine::Instruction instruction{Routine::Kind::apply, output.dtype, member.prim};
    for (size_t k = 0; k < member.inputs.size(); ++k)
      instruction.inputs[k] = value_of(member, member.inputs[k]);
    if (member.prim == Prim::reduce) {
      const auto& attrs = member.attributes.as<ReduceAttrs>();
      add({.kind = Routine::Kind::fold,
           .dtype = member.inputs[0].dtype,
           .reducer = attrs.reducer,
           .inputs = {instruction.inputs[0], -1, -1},
           .operand = stored_.at(output.buffer),
           .number = std::bit_cast<int64_t>(attrs.scale)});
      return;
    }
    define(output, add(instruction));
  }

  const Plan& plan_;
  bool is_on_gpu_ = false;
  std::map<int, int32_t> stored_;               // operands, by buffer
  std::map<int, int> computed_;                 // values, by buffer
  std::map<std::vector<int64_t>, int> loaded_;  // values, by buffer, offset and access
};

}  // namespace

Routine routine_of_chain(const Plan& plan, std::span<const PlanStep> members, Folding folding) {
  return std::move(ChainWriter(plan, members, folding).routine);
}

Routine routine_of_product(const Plan& plan, const PlanStep& step) {
  return std::move(ChainWriter(plan, step).routine);
}

bool fits_machine_code(const Routine& chain) {
  DType dtype = boolean;
  for (const Routine::Operand& operand : chain.operands) {
    if (dtype == boolean) dtype = operand.view.dtype;
  }
  const auto is_simple_access = [&](const Routine::Operand& operand) {
    if (chain.product)
      return operand.view.dtype == dtype &&
             (operand.is_flat() || operand.repeats() || is_along_rows(chain, operand.access));
    const int64_t stride = operand.access.inner_stride(0),
                  longest = operand.view.dtype == dtype ? 2 : 1;
    return (operand.view.dtype == dtype || operand.view.dtype == boolean) &&
           operand.access.depth == 1 && stride >= 0 && stride <= longest;
  };
  const auto keeps_to_floats = [&](const Routine::Instruction& each) {
    if (each.kind == Routine::Kind::fold)
      return each.dtype == dtype && chain.operands[each.operand].view.numel == 1;
    if (each.kind != Routine::Kind::apply) return true;
    const DType from = chain.instructions[each.used_inputs().back()].dtype;
    if (each.prim == Prim::convert)
      return each.dtype == dtype && (from == dtype || from == boolean);
    const bool joins_masks = each.prim == Prim::minimum || each.prim == Prim::maximum;
    return from == dtype || (from == boolean && joins_masks);
  };
  const std::span operands(chain.operands.data(), chain.operands.size() - (chain.product ? 2 : 0));
  if (chain.product) dtype = chain.operands.back().view.dtype;
  return (chain.product || chain.count <= most_loop_elements) && is_floating(dtype) &&
         std::ranges::all_of(operands, is_simple_access) &&
         std::ranges::all_of(chain.instructions, keeps_to_floats);
}

}  // namespace reel::detail::compiler
