// The body of one fused kernel, as straight-line code for one element. Every back end reads it.
//
// The chain `sum(square(a - b))` has three operands, and the instructions load, load, sub, square
// and fold. It becomes machine code or tiles on the CPU, and CUDA source on a GPU. A block of small
// ops is spelled out number by number, and becomes machine code or is interpreted. A chain may also
// start from the elements of a small product, which then never leave the registers.
#pragma once

#include "plan/plan.h"

namespace reel::detail::compiler {

struct Routine {
  /// A part of a buffer that the routine reads or writes.
  struct Operand {
    [[nodiscard]] bool repeats() const { return access.depth == 1 && access.inner_stride(0) == 0; }
    [[nodiscard]] bool is_flat() const { return access.depth == 1 && access.inner_stride(0) == 1; }

    BufferView view;
    Loops<1> access = {};  // how a chain goes through it; a block names each offset itself
    bool is_written = false;
  };

  enum class Kind : uint8_t {
    constant,
    load,
    apply,         // an elementwise primitive, or `convert`
    multiply_add,  // which may round once
    store,
    fold,     // reduces its input as the `folding` says, and stores the result
    product,  // the element of the routine's product
  };
  /// A `stride` for an operand that is the same in each row of the product, as a bias is.
  static constexpr int32_t along_rows = -1;

  /// The routine's elements are those of A B, row by row. A and B are its last two operands.
  struct Product {
    int64_t m, n, k;
    int64_t a_row, a_step, b_step, b_column;

    /// Whether its packs run along the steps of the sums, or else along the rows of B.
    [[nodiscard]] bool is_by_inner_products() const {
      return m == 1 && a_step == 1 && b_step == 1 && k >= 8;
    }
  };
  /// Its value goes by its position. It has no padding, so equal ones have equal bytes.
  struct Instruction {
    [[nodiscard]] std::span<const int32_t> used_inputs() const {
      return {inputs, std::ranges::find(inputs, -1)};
    }
    bool operator==(const Instruction&) const = default;

    Kind kind;
    DType dtype;  // of its value, or of the value that it stores or folds
    Prim prim = {};
    Reducer reducer = {};
    int32_t inputs[3] = {-1, -1, -1};
    int32_t operand = -1;
    int32_t stride =
        0;  // in that operand, from one element to the next, where machine code can take it
    int64_t number = 0;  // the bits of a constant or of a fold's scale, or else an offset in bytes
  };

  int64_t count = 1;  // of elements
  Folding folding = {};
  std::vector<Operand> operands = {};  // in the order of the addresses that its kernel takes
  std::vector<Instruction> instructions = {};
  std::optional<Product> product = {};
};

/// Views, copies and joins cost nothing in a block. All loads come before all stores, so a result
/// may have the memory of any input.
Routine routine_of_block(const Plan& plan, const PlanStep& block);
/// The operands that a chain writes come first. It has each distinct read once.
Routine routine_of_chain(const Plan& plan, std::span<const PlanStep> members, Folding folding);

/// Of a step that `is_small_product`, with its epilogue if it has one.
Routine routine_of_product(const Plan& plan, const PlanStep& step);

/// The sizes and strides of a `matmul` of two matrices. One column is described as one row, with
/// the operands exchanged.
Routine::Product product_of(const PlanStep& step);
/// Whether it is a `matmul` that machine code can spell out for its exact shape.
bool is_small_product(const PlanStep& step);
/// Whether a chain is one short loop over one kind of floats, and bools. Every block fits too.
bool fits_machine_code(const Routine& chain);

/// A pass over a plan, which transposes the operands or the result of a product where that makes it
/// a small one.
void lay_out_small_products(Plan& plan);
/// A pass over a plan, which runs a chain inside the CPU product that feeds it.
void attach_epilogues(Plan& plan);

}  // namespace reel::detail::compiler
