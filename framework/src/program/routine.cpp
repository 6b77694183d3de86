#include "program/routine.h"

#include <reel/detail/building_blocks.h>
#include <reel/detail/from_ranges.h>

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_map>

#include "core/array.h"
#include "core/bytes_hash.h"
#include "kernels/matrices.h"
#include "kernels/reducers.h"

namespace reel::detail {
namespace {

using Kind = Routine::Kind;
using Instruction = Routine::Instruction;

constexpr int64_t most_small_axis = 8, most_small_elements = 36;
/// From so many elements on, a series or a call of libm is faster on a whole pack.
constexpr int64_t least_packed_series = 5;
/// A longer chain is worth threads and prefetching, which the tiled interpreter has.
constexpr int64_t most_loop_elements = 32768;

bool is_small(const Place& x) {
  return x.device < 0 && x.numel > 0 && x.numel <= most_small_elements &&
         std::all_of(x.sizes, x.sizes + x.rank,
                     [](int64_t size) { return size <= most_small_axis; });
}

/// Where element i of a place lies in its buffer, in bytes. One of rank 0 has any element.
int64_t offset_of(const Place& x, int64_t i) {
  int64_t elements = 0;
  for (int axis = x.rank - 1; axis >= 0; i /= x.sizes[axis--])
    elements += i % x.sizes[axis] * x.strides[axis];
  return x.offset + elements * static_cast<int64_t>(size_of(x.dtype));
}

/// Spells out each member for each element, and keeps track of the value at each address.
class BlockWriter {
 public:
  BlockWriter(const Plan& plan, std::vector<Place>& operands) : plan_(plan), operands_(operands) {}

  void add(const PlanStep& member) {
    const Place& out = member.outputs[0];
    if (member.prim == Prim::reduce) return add_reduction(member);
    if (member.prim == Prim::matmul) return add_product(member);
    if (member.prim == Prim::cat || member.prim == Prim::overwrite) {
      for (const auto& [to, from] : copies_of(member)) copy(to, from);
    } else if (member.prim == Prim::convert) {
      copy(out, member.inputs[0]);
    } else {
      for (int64_t i = 0; i < out.numel; ++i) {
        Instruction instruction{Kind::apply, out.dtype, member.prim};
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
      code_.push_back({.kind = Kind::store,
                       .dtype = code_[value].dtype,
                       .inputs = {value, -1, -1},
                       .operand = operand_of(buffer),
                       .number = offset});
    }
    return {1, std::move(code_)};
  }

 private:
  [[nodiscard]] bool is_zero(int value) const {
    return code_[value].kind == Kind::constant && code_[value].number == 0;
  }

  /// Computes nothing twice. The gradient of each subscript brings sums with 0, which it leaves
  /// out.
  int value_of(const Instruction& instruction) {
    for (int k = 0; instruction.kind == Kind::apply && instruction.prim == Prim::add && k < 2;
         ++k) {
      if (is_zero(instruction.inputs[k])) return instruction.inputs[1 - k];
    }
    const auto [found, is_new] = known_.emplace(instruction, code_.size());
    if (is_new) code_.push_back(instruction);
    return found->second;
  }

  int constant(const void* element, DType dtype) {
    Instruction instruction{Kind::constant, dtype};
    std::memcpy(&instruction.number, element, size_of(dtype));
    return value_of(instruction);
  }

  int apply(Prim prim, int a, int b = -1) {
    return value_of(
        {.kind = Kind::apply, .dtype = code_[a].dtype, .prim = prim, .inputs = {a, b, -1}});
  }

  int converted(int value, DType dtype) {
    if (code_[value].dtype == dtype) return value;
    return value_of(
        {.kind = Kind::apply, .dtype = dtype, .prim = Prim::convert, .inputs = {value, -1, -1}});
  }

  int operand_of(int buffer) {
    const auto [found, is_new] = operand_numbers_.emplace(buffer, operands_.size());
    if (is_new) operands_.push_back(plan_.whole(buffer));
    return found->second;
  }

  int read(const Place& x, int64_t offset) {
    if (const auto found = written_.find({x.buffer, offset}); found != written_.end())
      return found->second;
    const Tensor& fixed = plan_.buffers[x.buffer].constant;
    if (fixed.defined()) return constant(layout_of(fixed).as<char>() + offset, x.dtype);
    return value_of(
        {.kind = Kind::load, .dtype = x.dtype, .operand = operand_of(x.buffer), .number = offset});
  }

  void write(const Place& x, int64_t offset, int value) { written_[{x.buffer, offset}] = value; }

  void copy(const Place& to, const Place& from) {
    for (int64_t i = 0; i < to.numel; ++i)
      write(to, offset_of(to, i), converted(read(from, offset_of(from, i)), to.dtype));
  }

  /// As `Reduction` in kernels/reducers.h.
  void add_reduction(const PlanStep& member) {
    const auto& [from, reducer, keepdim, axes, scale] = member.attributes.as<ReduceAttrs>();
    const Place &x = member.inputs[0], &out = member.outputs[0];
    const ReduceLoops loops(x, axes);
    const auto size = static_cast<int64_t>(size_of(x.dtype));
    const Prim combine = combiner_of(reducer);
    const bool widens = is_floating(x.dtype) && (combine == Prim::add || combine == Prim::mul);
    const DType gathered = widens ? f64 : x.dtype;
    for (int64_t i = 0; i < loops.outputs; ++i) {
      int64_t at[2], term_at[1];
      loops.kept.locate(i, loops.kept.depth, at);
      int total = -1;
      for (int64_t j = 0; j < loops.terms; ++j) {
        loops.reduced.locate(j, loops.reduced.depth, term_at);
        int term = converted(read(x, x.offset + (at[0] + term_at[0]) * size), gathered);
        if (reducer == Reducer::norm) term = apply(Prim::square, term);
        total = j == 0 ? term : apply(combine, total, term);
      }
      if (widens && scale != 1) total = apply(Prim::mul, total, constant(&scale, f64));
      if (reducer == Reducer::norm) total = apply(Prim::sqrt, total);
      if (member.inputs.size() > 1) {
        const Place& addend = member.inputs[1];
        total =
            apply(Prim::add, total, converted(read(addend, offset_of(addend, at[1])), gathered));
      }
      write(out, offset_of(out, at[1]), converted(total, out.dtype));
    }
  }

  void add_product(const PlanStep& member) {
    const Place &a = member.inputs[0], &b = member.inputs[1], &out = member.outputs[0];
    const Matrices s({Prim::matmul, 2, member.attributes.words().data(), {&a, &b}, {&out}});
    const auto size = static_cast<int64_t>(size_of(out.dtype));
    for (int64_t i = 0; i < out.numel; ++i) {
      int64_t at[2];
      s.batch.locate(i / (s.m * s.n), s.batch.depth, at);
      at[0] += i / s.n % s.m * s.a_row;
      at[1] += i % s.n * s.b_column;
      int total = -1;
      if (member.inputs.size() > 2) total = read(member.inputs[2], offset_of(member.inputs[2], i));
      for (int64_t k = 0; k < s.k; ++k) {
        const int left = read(a, a.offset + (at[0] + k * s.a_step) * size),
                  right = read(b, b.offset + (at[1] + k * s.b_step) * size);
        total = total < 0 ? apply(Prim::mul, left, right)
                          : value_of({.kind = Kind::multiply_add,
                                      .dtype = out.dtype,
                                      .inputs = {left, right, total}});
      }
      write(out, offset_of(out, i), total);
    }
  }

  const Plan& plan_;
  std::vector<Place>& operands_;
  std::vector<Instruction> code_;
  std::unordered_map<Instruction, int, BytesHash> known_;
  std::map<std::pair<int, int64_t>, int> written_;  // by buffer and offset
  std::unordered_map<int, int> operand_numbers_;    // by buffer
};

/// Whether a member keeps to floats of that dtype, and to the bools that comparing them gives.
bool suits_a_loop(const PlanStep& member, DType dtype) {
  const DType from = member.inputs.back().dtype, to = member.outputs[0].dtype;
  if (member.prim == Prim::reduce) return from == dtype && member.outputs[0].numel == 1;
  if (member.prim == Prim::convert) return to == dtype && (from == dtype || from == boolean);
  const bool joins_masks = member.prim == Prim::minimum || member.prim == Prim::maximum;
  return from == dtype || (from == boolean && joins_masks);
}

}  // namespace

bool is_small(const PlanStep& step) {
  constexpr Prim spelled_out[] = {Prim::convert, Prim::reduce, Prim::matmul, Prim::cat,
                                  Prim::overwrite};
  if (is_elementwise(step.prim)) {
    if (about(step.prim).cost != Cost::simple && step.count() >= least_packed_series) return false;
  } else if (std::ranges::count(spelled_out, step.prim) == 0) {
    return false;
  }
  return is_small(step.outputs[0]) &&
         std::ranges::all_of(step.inputs, [](const Place& x) { return is_small(x); });
}

Routine routine_of_block(const Plan& plan, const PlanStep& block, std::vector<Place>& operands) {
  BlockWriter writer(plan, operands);
  for (const PlanStep& member : block.chain) writer.add(member);
  return writer.finish();
}

std::optional<Routine> routine_of_chain(const PlanStep& step, const ChainOperands& chain) {
  DType dtype = boolean;
  for (const ChainOperands::Operand& operand : chain.operands) {
    if (dtype == boolean) dtype = operand.place.dtype;
  }
  const auto fits = [&](const ChainOperands::Operand& operand) {
    const int64_t stride = operand.access.inner_stride(0);
    const int64_t longest = operand.place.dtype == dtype     ? 2
                            : operand.place.dtype == boolean ? 1
                                                             : -1;
    return operand.access.depth == 1 && stride >= 0 && stride <= longest;
  };
  if (!step.is_chain() || step.count() > most_loop_elements || !is_floating(dtype) ||
      !std::ranges::all_of(chain.operands, fits) ||
      !std::ranges::all_of(step.chain,
                           [&](const PlanStep& each) { return suits_a_loop(each, dtype); })) {
    return {};
  }
  Routine routine{step.count()};
  const auto add = [&](const Instruction& instruction) {
    routine.instructions.push_back(instruction);
    return static_cast<int>(routine.instructions.size()) - 1;
  };
  std::vector<int> values(static_cast<size_t>(chain.value_count), -1);
  for (size_t at = 0; const auto& [output, inputs] : chain.members) {
    const PlanStep& member = step.chain[at++];
    Instruction instruction{Kind::apply, member.outputs[0].dtype, member.prim};
    for (size_t k = 0; const int input : inputs) {
      if (values[input] < 0) {
        const auto stride = static_cast<int32_t>(chain.operands[input].access.inner_stride(0));
        values[input] = add({.kind = Kind::load,
                             .dtype = chain.operands[input].place.dtype,
                             .operand = input,
                             .stride = stride});
      }
      instruction.inputs[k++] = values[input];
    }
    if (member.prim == Prim::reduce) {
      const auto& attrs = member.attributes.as<ReduceAttrs>();
      add({Kind::fold,
           dtype,
           {},
           attrs.reducer,
           {instruction.inputs[0], -1, -1},
           output,
           0,
           std::bit_cast<int64_t>(attrs.scale)});
      continue;
    }
    values[output] = add(instruction);
    if (output < std::ssize(chain.operands))
      add({.kind = Kind::store,
           .dtype = instruction.dtype,
           .inputs = {values[output], -1, -1},
           .operand = output,
           .stride = 1});
  }
  return routine;
}

}  // namespace reel::detail
