// Spells out a block number by number.
//
// For vectors of two elements, `sum(a * b)` becomes four loads, two products, the sums and one
// store. Nothing in between goes through memory.
#include <reel/detail/from_ranges.h>
#include <reel/internal/building_blocks.h>

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>

#include "codegen/routine.h"
#include "core/array.h"
#include "core/bytes_hash.h"
#include "kernels/matrices.h"
#include "kernels/reducers.h"

namespace reel::detail::compiler {
namespace {

using Instruction = Routine::Instruction;

/// Where element i of a view lies in its buffer, in bytes. One of rank 0 has any element.
int64_t offset_of(const BufferView& x, int64_t i) {
  int64_t elements = 0;
  for (int axis = x.rank - 1; axis >= 0; i /= x.sizes[axis--])
    elements += i % x.sizes[axis] * x.strides[axis];
  return x.offset + elements * static_cast<int64_t>(size_of(x.dtype));
}

/// Spells out each member for each element, and keeps track of the value at each address.
class BlockWriter {
 public:
  explicit BlockWriter(const Plan& plan) : plan_(plan) {}

  void add(const PlanStep& member) {
    const BufferView& out = member.outputs[0];
    if (member.prim == Prim::reduce) return add_reduction(member);
    if (member.prim == Prim::matmul) return add_product(member);
    if (member.prim == Prim::cat || member.prim == Prim::overwrite) {
      for (const auto& [to, from] : copies_of(member)) copy(to, from);
    } else if (member.prim == Prim::convert) {
      copy(out, member.inputs[0]);
    } else {
      for (int64_t i = 0; i < out.numel; ++i) {
        Instruction instruction{Routine::Kind::apply, out.dtype, member.prim};
        for (size_t k = 0; k < member.inputs.size(); ++k)
          instruction.inputs[k] = read(member.inputs[k], offset_of(member.inputs[k], i));
        write(out, offset_of(out, i), value_of(instruction));
      }
    }
  }

  Routine finish() {
    for (const auto& [address, value] : written_) {
      const auto [buffer, offset] = address;
      if (plan_.buffers[buffer].kind == Buffer::Kind::unstored) continue;
      code_.push_back({.kind = Routine::Kind::store,
                       .dtype = code_[value].dtype,
                       .inputs = {value, -1, -1},
                       .operand = operand_of(buffer),
                       .number = offset});
    }
    return {.operands = std::move(operands_), .instructions = std::move(code_)};
  }

 private:
  [[nodiscard]] bool is_zero(int value) const {
    return code_[value].kind == Routine::Kind::constant && code_[value].number == 0;
  }

  /// Whether adding 0 would change nothing, because the value cannot be -0.
  [[nodiscard]] bool absorbs_zero(const Instruction& instruction) const {
    if (!is_floating(instruction.dtype)) return true;
    if (instruction.kind == Routine::Kind::constant) return instruction.number == 0;
    if (instruction.kind != Routine::Kind::apply) return false;
    const auto [a, b, c] = instruction.inputs;
    if (instruction.prim == Prim::add) return absorbs_zero_[a] || absorbs_zero_[b];
    if (instruction.prim == Prim::convert) return instruction.dtype == f64 && absorbs_zero_[a];
    constexpr Prim never_negative[] = {Prim::square, Prim::abs, Prim::exp, Prim::relu};
    return std::ranges::count(never_negative, instruction.prim) > 0;
  }

  /// Computes nothing twice. The gradient of each subscript brings sums with 0, of which it keeps
  /// only the first.
  int value_of(const Instruction& instruction) {
    const bool is_sum = instruction.kind == Routine::Kind::apply && instruction.prim == Prim::add;
    for (int k = 0; is_sum && k < 2; ++k) {
      const int other = instruction.inputs[1 - k];
      if (is_zero(instruction.inputs[k]) && absorbs_zero_[other]) return other;
    }
    const auto [found, is_new] = known_.emplace(instruction, code_.size());
    if (is_new) {
      absorbs_zero_.push_back(absorbs_zero(instruction));
      code_.push_back(instruction);
    }
    return found->second;
  }

  int zero(DType dtype) { return value_of({Routine::Kind::constant, dtype}); }

  int constant(const void* element, DType dtype) {
    Instruction instruction{Routine::Kind::constant, dtype};
    std::memcpy(&instruction.number, element, size_of(dtype));
    return value_of(instruction);
  }

  int apply(Prim prim, int a, int b = -1) {
    return value_of({.kind = Routine::Kind::apply,
                     .dtype = code_[a].dtype,
                     .prim = prim,
                     .inputs = {a, b, -1}});
  }

  int converted(int value, DType dtype) {
    if (code_[value].dtype == dtype) return value;
    return value_of({.kind = Routine::Kind::apply,
                     .dtype = dtype,
                     .prim = Prim::convert,
                     .inputs = {value, -1, -1}});
  }

  int operand_of(int buffer) {
    const auto [found, is_new] = operand_numbers_.emplace(buffer, operands_.size());
    if (is_new) operands_.push_back({plan_.whole(buffer)});
    return found->second;
  }

  int read(const BufferView& x, int64_t offset) {
    if (const auto found = written_.find({x.buffer, offset}); found != written_.end())
      return found->second;
    const Tensor& fixed = plan_.buffers[x.buffer].constant;
    if (fixed.defined()) return constant(layout_of(fixed).as<char>() + offset, x.dtype);
    return value_of({.kind = Routine::Kind::load,
                     .dtype = x.dtype,
                     .operand = operand_of(x.buffer),
                     .number = offset});
  }

  void write(const BufferView& x, int64_t offset, int value) {
    written_[{x.buffer, offset}] = value;
  }

  void copy(const BufferView& to, const BufferView& from) {
    for (int64_t i = 0; i < to.numel; ++i)
      write(to, offset_of(to, i), converted(read(from, offset_of(from, i)), to.dtype));
  }

  void add_reduction(const PlanStep& member) {
    const auto& [from, reducer, keepdim, axes, scale] = member.attributes.as<ReduceAttrs>();
    const BufferView &x = member.inputs[0], &out = member.outputs[0];
    const ReduceLoops loops(x, axes);
    const auto size = static_cast<int64_t>(size_of(x.dtype));
    const ReducerFacts facts = facts_of(reducer);
    const Prim combine = facts.combiner;
    const DType gathered = total_dtype(reducer, x.dtype);
    for (int64_t i = 0; i < loops.outputs; ++i) {
      int64_t at[2], term_at[1];
      loops.kept.locate(i, loops.kept.depth, at);
      int total = -1;
      for (int64_t j = 0; j < loops.terms; ++j) {
        loops.reduced.locate(j, loops.reduced.depth, term_at);
        int term = converted(read(x, x.offset + (at[0] + term_at[0]) * size), gathered);
        if (facts.is_norm) term = apply(Prim::square, term);
        // A kernel's sum starts from 0, and so is never -0. The last term waits least for that.
        if (combine == Prim::add && j + 1 == loops.terms && (j == 0 || !absorbs_zero_[total]))
          term = apply(Prim::add, term, zero(gathered));
        total = j == 0 ? term : apply(combine, total, term);
      }
      if (facts.totals_in_f64 && is_floating(x.dtype) && scale != 1)
        total = apply(Prim::mul, total, constant(&scale, f64));
      if (facts.is_norm) total = apply(Prim::sqrt, total);
      if (member.inputs.size() > 1) {
        const BufferView& addend = member.inputs[1];
        total =
            apply(Prim::add, total, converted(read(addend, offset_of(addend, at[1])), gathered));
      }
      write(out, offset_of(out, at[1]), converted(total, out.dtype));
    }
  }

  void add_product(const PlanStep& member) {
    const BufferView &a = member.inputs[0], &b = member.inputs[1], &out = member.outputs[0];
    const Matrices s({Prim::matmul, 2, member.attributes.words().data(), {&a, &b}, {&out}});
    const auto size = static_cast<int64_t>(size_of(out.dtype));
    for (int64_t i = 0; i < out.numel; ++i) {
      int64_t at[2];
      s.batch.locate(i / (s.m * s.n), s.batch.depth, at);
      at[0] += i / s.n % s.m * s.a_row;
      at[1] += i % s.n * s.b_column;
      int total = member.inputs.size() > 2 ? read(member.inputs[2], offset_of(member.inputs[2], i))
                                           : zero(out.dtype);
      for (int64_t k = 0; k < s.k; ++k) {
        const int left = read(a, a.offset + (at[0] + k * s.a_step) * size),
                  right = read(b, b.offset + (at[1] + k * s.b_step) * size);
        total = value_of({.kind = Routine::Kind::multiply_add,
                          .dtype = out.dtype,
                          .inputs = {left, right, total}});
      }
      write(out, offset_of(out, i), total);
    }
  }

  const Plan& plan_;
  std::vector<Routine::Operand> operands_;
  std::vector<Instruction> code_;
  std::vector<bool> absorbs_zero_;  // by value
  std::unordered_map<Instruction, int, BytesHash> known_;
  std::map<std::pair<int, int64_t>, int> written_;  // by buffer and offset
  std::unordered_map<int, int> operand_numbers_;    // by buffer
};

}  // namespace

Routine routine_of_block(const Plan& plan, const PlanStep& block) {
  BlockWriter writer(plan);
  for (const PlanStep& member : block.chain) writer.add(member);
  return writer.finish();
}

}  // namespace reel::detail::compiler
