// Gives the values of a section registers. When none is free, the value whose next use is furthest
// away makes room (Belady, "A study of replacement algorithms for a virtual-storage computer").
#pragma once

#include <asmjit/x86.h>

#include <optional>

#include "codegen/machine/listing.h"

namespace reel::detail::compiler::machine {

namespace x86 = asmjit::x86;

inline x86::Vec vector_register(int bytes, int number) {
  const auto id = static_cast<uint32_t>(number);
  return bytes == 64   ? x86::Vec(x86::zmm(id))
         : bytes == 32 ? x86::Vec(x86::ymm(id))
                       : x86::Vec(x86::xmm(id));
}

/// It holds the address of the memory for values that have no register.
inline constexpr x86::Gp spill_base = x86::r11;

class Allocator {
 public:
  /// It hands out the registers below `count`, and spills from the offset `first_spill` on.
  Allocator(x86::Assembler& out, const Section& section, int register_bytes, int count,
            int first_spill);

  /// Whether the operation has an effect, or one that has needs it.
  [[nodiscard]] bool is_needed(int value) const { return values_[value].is_needed; }
  /// Begins an operation. The registers that it is given stay its own until the next one begins.
  void begin(int at);
  /// For a value that lies in memory from the start.
  void view(int value, const x86::Mem& home) { values_[value].home = home; }

  /// A register or memory.
  asmjit::Operand anywhere(int value);
  x86::Vec in_register(int value);
  [[nodiscard]] bool has_register(int value) const { return values_[value].number >= 0; }
  /// Whether the value is in a register that no later operation needs.
  [[nodiscard]] bool may_overwrite(int value) const {
    return has_register(value) && values_[value].next_use < 0;
  }

  /// For the operation's result, once it has asked for its inputs. It may be the register of one.
  x86::Vec result();
  /// The same, for an instruction that overwrites its first operand: it starts out as that value.
  x86::Vec result_from(int value);

  /// The end of the memory that it has spilled to.
  [[nodiscard]] int spill_end() const { return spill_end_; }

 private:
  struct Value {
    bool is_needed = false;
    int next_use = -1;
    int number = -1;  // of its register
    std::optional<x86::Mem> home;
    bool is_spilled = false;
  };

  int free_register();
  x86::Vec assign(int value, int number);
  void drop_dead_inputs();

  x86::Assembler& out_;
  const std::vector<Operation>& operations_;
  int register_bytes_;
  std::vector<Value> values_;
  std::vector<std::array<int, 5>> later_uses_;  // by operation and input: that value's next use
  std::vector<int> holders_;                    // by register: its value, or -1
  uint32_t reserved_ = 0;                       // a bit for each register of this operation
  std::vector<x86::Mem> free_spills_;
  int spill_end_;
  int at_ = -1;
};

}  // namespace reel::detail::compiler::machine
