// Interprets the routine of a block, where there is no machine code.
//
// It copies the constants and the loads into an array of registers, calls one scalar function for
// each instruction, and copies the stores out.
#include <reel/internal/scratch.h>

#include <algorithm>
#include <cstring>

#include "codegen/fused_kernel.h"
#include "cpu/kernels.h"
#include "kernels/scalar_functions.h"

namespace reel::detail::compiler {
namespace {

using Word = int64_t;

struct Decoded {
  host::ScalarFunction run;
  int32_t output, inputs[3];
};

/// `from` is the dtype of the instruction's last input.
host::ScalarFunction function_of(const Routine::Instruction& instruction, DType from) {
  if (instruction.kind == Routine::Kind::apply && instruction.prim != Prim::convert)
    return host::scalar_functions[index_of(instruction.prim)][static_cast<size_t>(from)];
  return with_type(from, [&]<class T>(T) -> host::ScalarFunction {
    if (instruction.kind == Routine::Kind::multiply_add) {
      return [](void* out, const void* a, const void* b, const void* c) {
        *static_cast<T*>(out) =
            T(*static_cast<const T*>(a) * *static_cast<const T*>(b) + *static_cast<const T*>(c));
      };
    }
    const auto conversion = []<class To>(To) -> host::ScalarFunction {
      return [](void* out, const void* a, const void* /*b*/, const void* /*c*/) {
        *static_cast<To*>(out) = scalar_math::convert<To>(*static_cast<const T*>(a));
      };
    };
    const DType to = instruction.dtype;
    return to == boolean ? conversion(bool{}) : with_type(to, conversion);
  });
}

/// The constants take the first registers, and the loads the next ones.
class Interpreter final : public FusedKernel {
 public:
  explicit Interpreter(const Routine& routine) {
    const std::vector<Routine::Instruction>& code = routine.instructions;
    Registers registers(code.size());
    for (int at = 0; at < std::ssize(code); ++at) {
      registers.note_uses(code[at].inputs, at);
      if (code[at].kind != Routine::Kind::constant) continue;
      registers.take(at);
      constants_.push_back(code[at].number);
    }
    for (int at = 0; at < std::ssize(code); ++at) {
      if (code[at].kind == Routine::Kind::load) loads_.push_back({code[at], registers.take(at)});
    }
    for (int at = 0; at < std::ssize(code); ++at) {
      const Routine::Instruction& each = code[at];
      if (each.kind == Routine::Kind::store)
        stores_.push_back({each, registers.of(each.inputs[0])});
      if (each.kind != Routine::Kind::apply && each.kind != Routine::Kind::multiply_add) continue;
      const std::span inputs = each.used_inputs();
      Decoded instruction{function_of(each, code[inputs.back()].dtype), 0, {}};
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
    for (const auto& [function, out, in] : instructions_)
      function(registers + out, registers + in[0], registers + in[1], registers + in[2]);
    for (const Move& each : stores_) each.copy(each.address(addresses), registers + each.number);
  }

  std::vector<Word> constants_;
  std::vector<Move> loads_, stores_;
  std::vector<Decoded> instructions_;
  int register_count_;
};

}  // namespace

std::unique_ptr<FusedKernel> interpreted(const Routine& block) {
  return std::make_unique<Interpreter>(block);
}

}  // namespace reel::detail::compiler
