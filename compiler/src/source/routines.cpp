// Writes the routine of a block or of a chain as C.
//
// Each instruction becomes one line, such as `const V v2 = reel_vsub_T(v0, v1);`. A chain goes in
// runs, along which each operand has one stride, and takes a vector at a time if it can.
#include <algorithm>
#include <numeric>

#include "source/steps.h"

namespace reel::detail::compiler::source {
namespace {

using Instruction = Routine::Instruction;
using Operation = Routine::Kind;

/// By instruction: whether some store needs it. A compiler would warn of the others.
std::vector<bool> needed_in(const Routine& routine) {
  std::vector<bool> needed(routine.instructions.size());
  for (size_t at = needed.size(); at-- > 0;) {
    const Instruction& each = routine.instructions[at];
    needed[at] = needed[at] || each.kind == Operation::store;
    for (const int input : each.used_inputs()) needed[input] = needed[input] || needed[at];
  }
  return needed;
}

std::string value_name(int value) { return join("v", value); }

/// On vectors, a bool is a mask.
std::string applied(const Routine& routine, const Instruction& each, bool is_on_vectors) {
  const std::string a = value_name(each.inputs[0]), b = value_name(each.inputs[1]),
                    c = value_name(each.inputs[2]);
  const DType from = routine.instructions[each.used_inputs().back()].dtype;
  if (each.kind == Operation::multiply_add) return join(a, " * ", b, " + ", c);
  if (about(each.prim).signature == Signature::comparison) {
    // A compiler warns where an integer is compared with itself.
    if (a == b && !is_floating(from))
      return join("((void)", a, each.prim == Prim::eq || each.prim == Prim::le ? ", 1)" : ", 0)");
    const char* const sign = each.prim == Prim::eq   ? " == "
                             : each.prim == Prim::ne ? " != "
                             : each.prim == Prim::lt ? " < "
                                                     : " <= ";
    return join(is_on_vectors ? "(MASK)(" : "(", a, sign, b, ")");
  }
  if (each.prim == Prim::where)
    return is_on_vectors ? join("reel_pick_T(", a, ", ", b, ", ", c, ")")
                         : join(a, " ? ", b, " : ", c);
  if (each.prim == Prim::convert && is_on_vectors && from != each.dtype)
    return join("reel_pick_T(", a, ", reel_splat_T(1), reel_splat_T(0))");
  if (each.prim == Prim::convert) return converted(a, from, each.dtype);
  if (is_on_vectors && from == boolean)
    return join(a, each.prim == Prim::maximum ? " | " : " & ", b);
  std::string call =
      join(is_on_vectors ? "reel_v" : "reel_", about(each.prim).name, "_", suffix_of(from));
  for (const char* before = "("; const int input : each.used_inputs())
    call += std::exchange(before, ", ") + value_name(input);
  return call + ")";
}

/// The one dtype of its floats, if it has only those and bools that masks can stand for.
std::optional<DType> vector_dtype_of(const Routine& chain) {
  const auto first = std::ranges::find_if(chain.instructions, is_floating, &Instruction::dtype);
  if (first == chain.instructions.end()) return {};
  const DType dtype = first->dtype;
  const auto suits = [&](const Instruction& each) {
    if (each.dtype != dtype && each.dtype != boolean) return false;
    if (each.kind != Operation::apply) return true;
    const DType from = chain.instructions[each.used_inputs().back()].dtype;
    if (each.prim == Prim::convert) return each.dtype == dtype;
    return from == dtype || each.prim == Prim::minimum || each.prim == Prim::maximum;
  };
  return std::ranges::all_of(chain.instructions, suits) ? std::optional(dtype) : std::nullopt;
}

class ChainText {
 public:
  explicit ChainText(StepWriter& s)
      : s_(s), chain_(routine_of_chain(s.plan, s.step.chain, {})), run_(chain_.count) {
    constexpr int64_t least_vector_run = 4;
    for (const Routine::Operand& operand : chain_.operands)
      run_ = std::gcd(run_, operand.access.inner_size());
    const std::optional<DType> dtype = vector_dtype_of(chain_);
    is_on_vectors_ = dtype && run_ >= least_vector_run;
    if (is_on_vectors_) s.dtype = *dtype;
  }

  void write() {
    const std::vector<bool> needed = needed_in(chain_);
    if (std::ranges::count(needed, true) == 0) return;
    s_.line("for (long i = 0; i < ", chain_.count / run_, "; ++i) {");
    if (is_on_vectors_) {
      s_.line("for (long j = 0; j < ", run_, "; j += W) {");
      s_.line("const long lanes = reel_lanes_from_T(j, ", run_, ");");
    } else {
      s_.line("for (long j = 0; j < ", run_, "; ++j) {");
    }
    for (size_t at = 0; at < needed.size(); ++at) {
      const Instruction& each = chain_.instructions[at];
      if (each.kind == Operation::store) {
        write_store(each);
      } else if (needed[at]) {
        const std::string type = !is_on_vectors_         ? type_of(each.dtype)
                                 : each.dtype == boolean ? "MASK"
                                                         : "V";
        s_.line("const ", type, " v", at, " = ",
                each.kind == Operation::load ? loaded(chain_.operands[each.operand])
                                             : applied(chain_, each, is_on_vectors_),
                ";");
      }
    }
    s_.line("}");
    s_.line("}");
  }

 private:
  [[nodiscard]] std::string element_of(const Routine::Operand& operand) const {
    const Loops<1>& access = operand.access;
    const int64_t stride = access.inner_stride(0);
    return join(operand.is_written ? s_.writes(operand.view) : s_.reads(operand.view), "[",
                offset_at(access, 0, access.depth, "i", run_), stride == 0 ? "" : " + j",
                stride == 0 || stride == 1 ? "" : join(" * ", stride), "]");
  }

  [[nodiscard]] std::string loaded(const Routine::Operand& operand) const {
    const Tensor& constant = s_.plan.buffers[operand.view.buffer].constant;
    const bool is_literal =
        constant.defined() && operand.repeats() && is_floating(operand.view.dtype);
    const int64_t stride = operand.access.inner_stride(0);
    std::string element =
        is_literal
            ? literal_of(operand.view.dtype, layout_of(constant).as<char>() + operand.view.offset)
            : element_of(operand);
    if (!is_on_vectors_) return element;
    if (operand.view.dtype == boolean)
      return join("reel_load_mask_T(&", element, ", ", stride, ", lanes)");
    if (stride == 0) return join("reel_splat_T(", element, ")");
    // Spare lanes hold 1, for which every series is fast.
    return stride == 1 ? join("reel_load_T(&", element, ", lanes, 1)")
                       : join("reel_load_apart_T(&", element, ", ", stride, ", lanes)");
  }

  void write_store(const Instruction& store) const {
    const std::string element = element_of(chain_.operands[store.operand]),
                      value = value_name(store.inputs[0]);
    if (!is_on_vectors_) return s_.line(element, " = ", value, ";");
    s_.line(store.dtype == boolean ? "reel_store_mask_T(&" : "reel_store_T(&", element, ", ", value,
            ", lanes);");
  }

  StepWriter& s_;
  Routine chain_;
  int64_t run_;
  bool is_on_vectors_;
};

}  // namespace

void write_chain(StepWriter& s) { ChainText(s).write(); }

void write_block(StepWriter& s) {
  const Routine block = routine_of_block(s.plan, s.step);
  const std::vector<bool> needed = needed_in(block);
  std::vector<std::string> names(block.operands.size());
  for (size_t at = 0; at < needed.size(); ++at) {
    const Instruction& each = block.instructions[at];
    if (!needed[at]) continue;
    const bool is_store = each.kind == Operation::store;
    std::string value;
    if (is_store || each.kind == Operation::load) {
      // No buffer is both loaded and stored, since the block keeps the values that it writes.
      const BufferView& view = block.operands[each.operand].view;
      if (names[each.operand].empty())
        names[each.operand] = is_store ? s.writes(view) : s.reads(view);
      value = join(names[each.operand], "[",
                   each.number / static_cast<int64_t>(size_of(each.dtype)), "]");
    } else {
      value = each.kind == Operation::constant ? literal_of(each.dtype, &each.number)
                                               : applied(block, each, false);
    }
    is_store ? s.line(value, " = v", each.inputs[0], ";")
             : s.line("const ", type_of(each.dtype), " v", at, " = ", value, ";");
  }
}

}  // namespace reel::detail::compiler::source
