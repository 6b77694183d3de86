// A chain or a block as straight-line code for one element, which is interpreted or becomes
// machine code.
#pragma once

#include "program/chains.h"

namespace reel::detail {

struct Routine {
  enum class Kind : uint8_t {
    constant,
    load,
    apply,         // an elementwise primitive, or `convert`
    multiply_add,  // which may round once
    store,
    fold,  // stores a reduction of its input over all elements
  };
  /// Its value goes by its position. It has no padding, so equal ones have equal bytes.
  struct Instruction {
    Kind kind;
    DType dtype;  // of its value, or of what it stores
    Prim prim = {};
    Reducer reducer = {};
    int32_t inputs[3] = {-1, -1, -1};
    int32_t operand = -1;
    int32_t stride = 0;  // in that operand, from one element to the next
    int64_t number = 0;  // the bits of a constant or of a fold's scale, or else an offset in bytes

    bool operator==(const Instruction&) const = default;
  };

  int64_t count = 1;  // of elements
  std::vector<Instruction> instructions;
};

/// Whether a step has so few elements that it is best computed number by number, in a block.
bool is_small(const PlanStep& step);

/// The routine of a block, and the places that its operands stand for. Views, copies and joins cost
/// nothing in it. All loads come before all stores, so a result may have the memory of any input.
Routine routine_of_block(const Plan& plan, const PlanStep& block, std::vector<Place>& operands);

/// The routine of a chain, if it is one short loop over one kind of floats, and bools.
std::optional<Routine> routine_of_chain(const PlanStep& step, const ChainOperands& chain);

/// For the routine of a block.
std::unique_ptr<ChainKernel> interpreted(const Routine& routine);

/// Null where there is no machine code: on a CPU without AVX2, in a build without asmjit, on a
/// system that forbids executable memory, or with REEL_MACHINE_CODE=0 in the environment.
std::unique_ptr<ChainKernel> as_machine_code(const Routine& routine);

}  // namespace reel::detail
