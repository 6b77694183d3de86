// Writes matrix products, and the layers that are made of them, as calls into text/products.c.in.
#include "kernels/matrices.h"
#include "source/steps.h"

namespace reel::detail::compiler::source {

void write_matmul(StepWriter& s) {
  constexpr int64_t least_tiled = 4;
  const Matrices all(launch_of(s.step));
  // One column is computed as one row, with the operands exchanged.
  const bool exchanges = all.n == 1;
  Routine::Product p = product_of(s.step);
  const int first = exchanges ? 1 : 0, second = 1 - first;
  const auto matrix = [&](int k) {
    return join(s.in(k), " + ", offset_at(all.batch, k, all.batch.depth, "item"));
  };
  s.line("for (long item = 0; item < ", all.batch.count(), "; ++item) {");
  s.line("const T* b = ", matrix(second), ";");
  const bool has_rows = p.b_column == 1 && p.n > 1;
  const bool is_inner =
      !has_rows && p.a_step == 1 && p.b_step == 1 && std::min(p.m, p.n) < least_tiled;
  if (!has_rows && !is_inner && p.n > 1 && p.k > 0) {
    Layout given{
        .dtype = s.dtype, .rank = 2, .sizes = {p.k, p.n}, .strides = {p.b_step, p.b_column}};
    const std::string packed = s.scratch(s.dtype, p.k * p.n);
    s.copy(in_order(given), packed, given, "b");
    s.line("b = ", packed, ";");
    p.b_step = p.n;
  }
  const bool is_row = all.addend_row == 0;
  const std::string start = join("item * ", p.m * p.n);
  const std::string addend = s.step.inputs.size() < 3 ? "0"
                             : is_row                 ? s.in(2)
                                                      : join(s.in(2), " + ", start);
  s.line("const reel_product p = {", p.m, ", ", p.n, ", ", p.k, ", ", p.a_row, ", ", p.a_step, ", ",
         is_inner ? p.b_column : p.b_step, ", ", p.n, ", ",
         s.step.inputs.size() < 3 ? 0
         : exchanges && is_row    ? 1
                                  : 2,
         ", ", is_row ? 0 : p.n, "};");
  const std::string c = join(s.out(), " + ", start), a = matrix(first);
  is_inner ? s.call("inner_products", {"p", c, a, "b", addend})
           : s.call("multiply", {"p", c, a, "b", addend, p.m == 1 ? 1 : 0});
  s.line("}");
}

void write_conv(StepWriter& s) {
  const auto& attrs = s.step.attributes.as<ConvAttrs>();
  const Prim prim = s.step.prim;
  const Layout& x = prim == Prim::conv_input_grad ? s.step.outputs[0] : s.step.inputs[0];
  const Layout& weights = prim == Prim::conv_weight_grad ? s.step.outputs[0] : s.step.inputs[1];
  s.line("const reel_convolution shape = {", text_of(attrs.rows), ", ", text_of(attrs.columns),
         ", ", x.sizes[0], ", ", attrs.groups, ", ", weights.sizes[1], ", ",
         weights.sizes[0] / attrs.groups, "};");
  if (prim == Prim::conv)
    return s.call("conv", {"shape", s.out(), s.in(0), s.in(1, order_of_taps()), s.in_or_null(2)});
  s.call(about(prim).name, {"shape", s.out(), s.in(0), s.in(1)});
}

void write_recurrent(StepWriter& s) {
  const auto& cell = s.step.attributes.as<RecurrentAttrs>();
  const bool is_forward = s.step.prim == Prim::recurrent;
  const Layout& states = is_forward ? s.step.outputs[0] : s.step.inputs[0];
  const int64_t length = states.sizes[1], samples = states.sizes[2], units = states.sizes[3];
  const int is_lstm = cell.is_lstm ? 1 : 0;
  if (is_forward) {
    return s.call(
        "recurrent",
        {s.out(0), cell.keeps ? s.out(1) : "0", s.in(0), s.in(1, transposed_order()), s.in(2),
         s.scratch(s.dtype, samples * cell.gates() * units), length, samples, units, is_lstm});
  }
  s.call("recurrent_grad", {s.out(0), s.out(1), s.out(cell.is_lstm ? 0 : 2), s.in(0), s.in(1),
                            s.in(2), length, samples, units, is_lstm});
}

}  // namespace reel::detail::compiler::source
