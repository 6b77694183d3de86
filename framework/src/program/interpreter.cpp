// Interprets the routine of a block, over registers in memory.
#include <reel/detail/blocks.h>

#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "kernels/scalar_functions.h"
#include "program/routine.h"

namespace reel::detail {
namespace {

using Kind = Routine::Kind;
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

/// `from` is the dtype of the instruction's last input.
Operation operation_of(const Routine::Instruction& instruction, DType from) {
  return with_type(from, [&]<class T>(T) -> Operation {
    if (instruction.kind == Kind::multiply_add) {
      return [](Word* r, const Instruction& i) {
        as<T>(r[i.output]) =
            T(as<T>(r[i.inputs[0]]) * as<T>(r[i.inputs[1]]) + as<T>(r[i.inputs[2]]));
      };
    }
    if (instruction.prim != Prim::convert) {
#define REEL_OPERATION(name, ...) operation<Prim::name, T>(),
      static constexpr Operation table[] = {REEL_ELEMENTWISE_PRIMITIVES(REEL_OPERATION)};
#undef REEL_OPERATION
      return table[index_of(instruction.prim)];
    }
    const auto conversion = []<class To>(To) -> Operation {
      return [](Word* r, const Instruction& i) {
        as<To>(r[i.output]) = scalar_math::convert<To>(as<T>(r[i.inputs[0]]));
      };
    };
    const DType to = instruction.dtype;
    return to == boolean ? conversion(bool{}) : with_type(to, conversion);
  });
}

/// The constants take the first registers, and the loads the next ones.
class Interpreter final : public ChainKernel {
 public:
  explicit Interpreter(const Routine& routine) {
    const std::vector<Routine::Instruction>& code = routine.instructions;
    Registers registers(code.size());
    for (int at = 0; at < std::ssize(code); ++at) {
      registers.note_uses(code[at].inputs, at);
      if (code[at].kind != Kind::constant) continue;
      registers.take(at);
      constants_.push_back(code[at].number);
    }
    for (int at = 0; at < std::ssize(code); ++at) {
      if (code[at].kind == Kind::load) loads_.push_back({code[at], registers.take(at)});
    }
    for (int at = 0; at < std::ssize(code); ++at) {
      const Routine::Instruction& each = code[at];
      if (each.kind == Kind::store) stores_.push_back({each, registers.of(each.inputs[0])});
      if (each.kind != Kind::apply && each.kind != Kind::multiply_add) continue;
      const std::span inputs(each.inputs, std::ranges::find(each.inputs, -1));
      Instruction instruction{operation_of(each, code[inputs.back()].dtype), 0, {}};
      for (size_t k = 0; k < inputs.size(); ++k) instruction.inputs[k] = registers.of(inputs[k]);
      for (const int value : inputs) registers.release(value, at);
      instruction.output = registers.take(at);
      instructions_.push_back(instruction);
    }
    register_count_ = registers.count;
  }

  void run(void* const* addresses) const override {
    constexpr int few = 512;
    if (register_count_ > few) return run(addresses, Scratch<Word>(register_count_).data());
    Word registers[few];
    run(addresses, registers);
  }

 private:
  struct Move {
    Routine::Instruction access;
    int number;  // of the register

    [[nodiscard]] char* address(void* const* addresses) const {
      return static_cast<char*>(addresses[access.operand]) + access.number;
    }
    void copy(void* to, const void* from) const {
      with_bits(access.dtype, [&]<class T>(T) { std::memcpy(to, from, sizeof(T)); });
    }
  };

  void run(void* const* addresses, Word* registers) const {
    std::ranges::copy(constants_, registers);
    for (const Move& each : loads_) each.copy(registers + each.number, each.address(addresses));
    for (const Instruction& instruction : instructions_) instruction.run(registers, instruction);
    for (const Move& each : stores_) each.copy(each.address(addresses), registers + each.number);
  }

  std::vector<Word> constants_;
  std::vector<Move> loads_, stores_;
  std::vector<Instruction> instructions_;
  int register_count_;
};

}  // namespace

std::unique_ptr<ChainKernel> interpreted(const Routine& routine) {
  return std::make_unique<Interpreter>(routine);
}

}  // namespace reel::detail
