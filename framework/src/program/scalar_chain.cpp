#include <reel/detail/blocks.h>

#include <array>
#include <cstring>

#include "cpu/kernels.h"
#include "kernels/scalar_functions.h"
#include "program/chains.h"

namespace reel::detail {
namespace {

using Word = int64_t;

struct Instruction {
  void (*run)(Word* registers, const Instruction& instruction);
  int32_t output, inputs[3];
};
using Operation = decltype(Instruction::run);

template <class T>
T& as(Word& word) {
  return reinterpret_cast<T&>(word);
}

template <Prim P, class T>
constexpr Operation operation() {
  if constexpr (!takes_type<P, T>) {
    return nullptr;
  } else {
    return [](Word* r, const Instruction& i) {
      using F = scalar_math::Function<P>;
      auto& out = as<ResultOf<P, T>>(r[i.output]);
      const auto first = as<FirstOf<P, T>>(r[i.inputs[0]]);
      if constexpr (about(P).arity == 1) out = F::of(first);
      if constexpr (about(P).arity == 2) out = F::of(first, as<T>(r[i.inputs[1]]));
      if constexpr (about(P).arity == 3) {
        out = F::of(first, as<T>(r[i.inputs[1]]), as<T>(r[i.inputs[2]]));
      }
    };
  }
}

Operation operation_of(const PlanStep& member) {
  return with_type(member.inputs.back().dtype, [&]<class T>(T) -> Operation {
    if (member.prim != Prim::convert) {
#define REEL_OPERATION(name, ...) operation<Prim::name, T>(),
      static constexpr Operation table[] = {REEL_ELEMENTWISE_PRIMITIVES(REEL_OPERATION)};
#undef REEL_OPERATION
      return table[static_cast<size_t>(member.prim)];
    }
    const auto conversion = []<class To>(To) -> Operation {
      return [](Word* r, const Instruction& i) {
        as<To>(r[i.output]) = scalar_math::convert<To>(as<T>(r[i.inputs[0]]));
      };
    };
    const DType to = member.outputs[0].dtype;
    return to == boolean ? conversion(bool{}) : with_type(to, conversion);
  });
}

/// All loads come first and all stores last, so a result may have the memory of any input.
class ScalarChain final : public ChainKernel {
 public:
  ScalarChain(const PlanStep& step, const ChainOperands& chain) {
    Registers registers(chain);
    const auto operand_count = static_cast<int>(chain.operands.size());
    for (int k = 0; k < operand_count; ++k) {
      const auto& [place, access, is_written] = chain.operands[k];
      (is_written ? stores_ : loads_).push_back({k, registers.take(k), place.dtype});
    }
    for (int at = 0; const auto& [output, inputs] : chain.members) {
      Instruction instruction{operation_of(step.chain[at]), 0, {}};
      for (size_t k = 0; k < inputs.size(); ++k) instruction.inputs[k] = registers.of(inputs[k]);
      for (const int value : inputs) {
        if (value >= operand_count) registers.release(value, at);
      }
      instruction.output = output < operand_count ? registers.of(output) : registers.take(output);
      instructions_.push_back(instruction);
      ++at;
    }
    register_count_ = registers.count;
  }

  void run(void* const* addresses) const override {
    constexpr int few = 64;
    if (register_count_ > few) return run(addresses, Scratch<Word>(register_count_).data());
    Word registers[few];
    run(addresses, registers);
  }

 private:
  struct Move {
    int operand, number;
    DType dtype;
  };

  static void move(void* to, const void* from, DType dtype) {
    with_bits(dtype, [&]<class T>(T) { std::memcpy(to, from, sizeof(T)); });
  }

  void run(void* const* addresses, Word* registers) const {
    for (const Move& each : loads_)
      move(registers + each.number, addresses[each.operand], each.dtype);
    for (const Instruction& instruction : instructions_) instruction.run(registers, instruction);
    for (const Move& each : stores_)
      move(addresses[each.operand], registers + each.number, each.dtype);
  }

  std::vector<Move> loads_, stores_;
  std::vector<Instruction> instructions_;
  int register_count_;
};

}  // namespace

std::unique_ptr<ChainKernel> scalar_chain(const PlanStep& step, const ChainOperands& operands) {
  return std::make_unique<ScalarChain>(step, operands);
}

}  // namespace reel::detail
