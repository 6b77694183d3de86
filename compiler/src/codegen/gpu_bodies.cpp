// Writes a chain, a small product or a small sum as CUDA source.
//
// Each instruction of a chain becomes one line, such as `const float v2 = f::sub(v0, v1);`, in a
// loop in which each thread takes a bundle of elements, or a piece of a reduction.
#include "codegen/gpu_bodies.h"

#include <reel/detail/fail.h>

#include "kernels/matrices.h"
#include "kernels/reducers.h"

namespace reel::detail::compiler {
namespace {

const char* type_of(DType dtype) {
  constexpr const char* names[] = {"uint8_t", "uint8_t", "int32_t", "int64_t", "float", "double"};
  return names[static_cast<size_t>(dtype)];
}

std::string pointer_to(size_t operand, DType dtype) {
  return join("((", type_of(dtype), "*)p[", operand, "])");
}

std::string exact_number(DType dtype, int64_t bits) {
  return join("f::from_bits<", type_of(dtype), ">(", std::to_string(static_cast<uint64_t>(bits)),
              "ULL)");
}

/// The outermost level needs no remainder, so a flat chain is the same at every size.
template <int N>
std::string offset_of(const Loops<N>& loops, int k, const char* index) {
  std::string offset = "0";
  for (int64_t level = loops.depth - 1, inner = 1; level >= 0; inner *= loops.sizes[level--]) {
    offset +=
        join(" + int64_t(", index, " / ", inner, level > 0 ? join(" % ", loops.sizes[level]) : "",
             ") * ", loops.strides[k][level]);
  }
  return offset;
}

class ChainSource {
 public:
  ChainSource(const Routine& chain, int width) : chain_(chain), width_(width) {
    for (size_t at = 0; at < chain.instructions.size(); ++at) write(chain.instructions[at], at);
    // Offsets in 32 bits spare the kernel slow divisions.
    const char* index = chain.count < INT32_MAX ? "unsigned" : "int64_t";
    const auto [rows, columns, pieces] = chain.folding;
    text = join("  REEL_EACH(", index, ", t) {\n");
    if (rows == 0) {
      text += join("    {\n      const ", index, " first = t * ", width, ";\n");
    } else {
      // A piece takes every `pieces`-th row, so that neighbouring threads read neighbours.
      text += join(before_, "    #pragma unroll ", 4 / width, "\n    for (", index, " row = t / ",
                   columns, " % ", pieces, "; row < ", rows / width, "; row += ", pieces,
                   ") {\n      const ", index, " first = (t / ", columns * pieces, " * ", rows,
                   " + row * ", width, ") * ", columns, " + t % ", columns, ";\n");
    }
    // The lanes of a short last bundle repeat its first element, and are not stored.
    const bool has_tail = chain.count % width != 0;
    text +=
        join("      const int64_t left = ", has_tail ? join(chain.count, " - first") : join(width),
             ";\n", loads_, "      #pragma unroll\n      for (int k = 0; k < ", width,
             "; ++k) {\n        const ", index, " i = first + (k < left ? k : 0);\n", each_,
             "      }\n", stores_, "    }\n", after_, "  }\n");
  }

  std::string text;

 private:
  [[nodiscard]] std::string pointer(int operand) const {
    return pointer_to(operand, chain_.operands[operand].view.dtype);
  }

  /// Declares the bundle of an operand, and gives its element in the lane at hand.
  std::string bundled(int operand) {
    loads_ += join("      Bundle<", type_of(chain_.operands[operand].view.dtype), ", ", width_,
                   "> b", operand, ";\n");
    return join("b", operand, ".items[k]");
  }

  std::string loaded(int operand) {
    const Loops<1>& access = chain_.operands[operand].access;
    const bool stays_in_row = access.depth == 1 || access.inner_size() % width_ == 0;
    if (stays_in_row && access.inner_stride(0) == 1) {
      std::string element = bundled(operand);
      loads_ += join("      b", operand, ".load(", pointer(operand), " + (",
                     offset_of(access, 0, "first"), "), left);\n");
      return element;
    }
    const bool repeats = stays_in_row && access.inner_stride(0) == 0;
    return join(pointer(operand), "[", offset_of(access, 0, repeats ? "first" : "i"), "]");
  }

  static std::string applied(const Routine::Instruction& each) {
    std::string call = join("f::", about(each.prim).name);
    if (each.prim == Prim::convert)
      call += join("<", each.dtype == boolean ? "bool" : type_of(each.dtype), ">");
    for (const char* before = "(v"; const int input : each.used_inputs())
      call += join(std::exchange(before, ", v"), input);
    return call + ")";
  }

  void write(const Routine::Instruction& each, size_t value) {
    using enum Routine::Kind;
    if (each.kind == fold) return write_fold(each);
    if (each.kind == store) {
      each_ += join("        ", bundled(each.operand), " = v", each.inputs[0], ";\n");
      stores_ +=
          join("      b", each.operand, ".store(", pointer(each.operand), " + first, left);\n");
      return;
    }
    each_ += join("        const ", type_of(each.dtype), " v", value, " = ",
                  each.kind == constant ? exact_number(each.dtype, each.number)
                  : each.kind == load   ? loaded(each.operand)
                                        : applied(each),
                  ";\n");
  }

  void write_fold(const Routine::Instruction& fold) {
    const ReducerFacts facts = facts_of(fold.reducer);
    const char* const type = type_of(total_dtype(fold.reducer, fold.dtype));
    const std::string total = join("total", fold.operand),
                      x = join(type, "(v", fold.inputs[0], ")");
    std::string next = join("f::", about(facts.combiner).name, "(", total, ", ", x,
                            facts.is_norm ? " * " + x : "", ")"),
                result = total;
    // An extreme starts from its first term, since the identity of integers depends on their dtype.
    if (!facts.totals_in_f64)
      next = join("row < ", chain_.folding.pieces, " && k == 0 ? ", x, " : ", next);
    if (facts.combiner == Prim::add && is_floating(fold.dtype))
      result += " * " + exact_number(f64, fold.number);
    before_ +=
        join("    ", type, " ", total, " = ", facts.totals_in_f64 ? facts.identity : 0, ";\n");
    each_ += join("        ", total, " = ", next, ";\n");
    after_ += join("    ", pointer(fold.operand),
                   "[t] = ", facts.is_norm ? join("std::sqrt(", result, ")") : result, ";\n");
  }

  const Routine& chain_;
  int width_;
  std::string before_, loads_, each_, stores_, after_;
};

/// A team for each output `i`, whose lanes take the terms `k` in turn. The output is operand 0.
std::string by_teams(int size, DType total_type, int64_t terms, const std::string& next_total,
                     const std::string& finish) {
  return join("  REEL_EACH(unsigned, t) {\n    const unsigned i = t / ", size, ";\n    ",
              type_of(total_type), " total = 0;\n    #pragma unroll 4\n    for (unsigned k = t % ",
              size, "; k < ", terms, "; k += ", size, ") total = ", next_total,
              ";\n    total = team_total<", size, ">(total);\n    if (t % ", size, " == 0) ",
              finish, ";\n  }\n");
}

std::string product_source(const PlanStep& step, int size) {
  const Matrices s(launch_of(step));
  const DType dtype = step.outputs[0].dtype;
  const std::string matrix = join("(i / ", s.m * s.n, ")");
  const std::string a =
      join(pointer_to(1, dtype), "[", offset_of(s.batch, 0, matrix.c_str()), " + int64_t(i / ", s.n,
           " % ", s.m, ") * ", s.a_row, " + int64_t(k) * ", s.a_step, "]");
  const std::string b =
      join(pointer_to(2, dtype), "[", offset_of(s.batch, 1, matrix.c_str()), " + int64_t(i % ", s.n,
           ") * ", s.b_column, " + int64_t(k) * ", s.b_step, "]");
  std::string finish = join(pointer_to(0, dtype), "[i] = total");
  if (step.inputs.size() > 2)
    finish +=
        join(" + ", pointer_to(3, dtype), s.addend_row == 0 ? join("[i % ", s.n, "]") : "[i]");
  return by_teams(size, dtype, s.k, join("std::fma(", a, ", ", b, ", total)"), finish);
}

std::string sum_source(const PlanStep& step, int size) {
  const auto& attrs = step.attributes.as<ReduceAttrs>();
  const ReduceLoops loops(step.inputs[0], attrs.axes);
  const DType dtype = step.outputs[0].dtype;
  const std::string place = join("[", offset_of(loops.kept, 1, "i"), "]");
  std::string finish = join(pointer_to(0, dtype), place, " = total * ",
                            exact_number(f64, std::bit_cast<int64_t>(attrs.scale)));
  if (step.inputs.size() > 1) finish += join(" + ", pointer_to(2, dtype), place);
  return by_teams(size, f64, loops.terms,
                  join("total + ", pointer_to(1, step.inputs[0].dtype), "[",
                       offset_of(loops.kept, 0, "i"), " + ", offset_of(loops.reduced, 0, "k"), "]"),
                  finish);
}

}  // namespace

GpuBody gpu_body_of(const Plan& plan, const PlanStep& step) {
  const Teams teams = *teams_of(step);
  GpuBody body{.operands = step.outputs, .threads = teams.count * teams.size};
  if (!step.is_fused()) {
    body.operands.insert(body.operands.end(), step.inputs.begin(), step.inputs.end());
    body.text = (step.prim == Prim::matmul ? product_source : sum_source)(step, teams.size);
    return body;
  }
  const Routine chain = routine_of_chain(plan, step.chain, step.folding);
  for (const Routine::Operand& operand : chain.operands) body.operands.push_back(operand.view);
  body.text = ChainSource(chain, bundle_width(step)).text;
  return body;
}

}  // namespace reel::detail::compiler
