// A kernel of PTX, decoded. The instructions are those of NVIDIA's "Parallel Thread Execution ISA".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ptx {

inline constexpr int warp_size = 32;
/// One bit for each lane of a warp.
using Mask = uint32_t;

/// A register in all lanes. A value is extended to 64 bits by its type, and a predicate is 0 or 1.
struct Lanes {
  uint64_t at[warp_size];
};

/// The number of a register, or the complement of that of a constant.
using Operand = int32_t;
/// The registers that every kernel has. `sink` takes what is not wanted.
enum : Operand {
  sink,
  carry,
  thread_index,
  block_size,
  block_index,
  grid_size,
  first_free_register
};
inline constexpr Operand zero = ~0;

struct Registers {
  Lanes* own;
  const Lanes* constants;

  const Lanes& operator[](Operand operand) const {
    return operand < 0 ? constants[~operand] : own[operand];
  }
};

enum class Kind : uint8_t {
  compute,
  load,
  store,
  compare_and_swap,
  shuffle,
  branch,
  barrier,
  warp_barrier,
  fence,
  exit
};
enum class Space : uint8_t { generic, global, shared, local, parameter };

/// A generic address in one of the last three spaces is its offset plus this.
constexpr uint64_t window_of(Space space) {
  return space <= Space::global ? 0 : uint64_t{static_cast<uint8_t>(space)} << 56;
}

struct Instruction;
using Computation = void (*)(const Instruction&, Registers, Mask);

struct Instruction {
  Kind kind = Kind::compute;
  Computation compute = nullptr;
  Operand out[4] = {sink, sink, sink, sink};
  Operand in[5] = {zero, zero, zero, zero, zero};  // an access has its address first
  Operand guard = sink;                            // or the predicate that lets a lane run
  bool is_guard_negated = false;
  int rounding = 0;  // a direction of <cfenv>, where 0 is to the nearest

  Space space = Space::generic;
  uint8_t item_bytes = 0, items = 1;
  bool is_signed = false, is_volatile = false;
  int64_t offset = 0;  // from an access's address, or the target of a branch

  std::string_view text;
};

struct Kernel {
  struct Parameter {
    size_t offset, bytes;
  };

  std::string name;
  std::vector<Instruction> code;
  std::vector<Lanes> constants;
  std::vector<Parameter> parameters;
  size_t parameter_bytes = 0, shared_bytes = 0, local_bytes = 0;
  int register_count = first_free_register;
  bool has_barrier = false, has_volatile_store = false;
};

/// An instruction's name, split at its dots.
struct Opcode {
  std::vector<std::string_view> words;

  [[nodiscard]] bool has(std::string_view word) const;
};

/// The entry of that name in the text of a module, which must outlive it. Calls are inlined.
Kernel parse_kernel(std::string_view module, const std::string& name);

/// What an instruction on registers alone does, or null if it is unknown.
Computation computation_of(const Opcode& opcode, size_t outputs, size_t inputs);

/// Prints what went wrong, and where, and aborts.
[[noreturn]] void fault(const std::string& what);

void for_each_lane(Mask lanes, const auto& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

}  // namespace ptx
