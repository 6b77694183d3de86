// Chooses the products that become machine code, and gives their operands the order that it needs.
//
// The code has each step of the sums written out, and reads the rows of B in packs. So the weights
// of a small `Linear`, whose columns those are, get a transposed copy first.
#include <cstdlib>
#include <map>

#include "codegen/fused_kernel.h"
#include "cpu/products.h"
#include "kernels/matrices.h"

namespace reel::detail::compiler {
namespace {

bool may_be_spelled_out(const PlanStep& step) {
  return step.prim == Prim::matmul && !step.is_fused() && step.device() < 0 &&
         !step.packs_weights && !step.rounds_to_bf16 && machine_vector_bytes() > 0 &&
         step.outputs[0].contiguous && step.inputs[0].numel > 0 &&
         Matrices(launch_of(step)).batch.count() == 1;
}

/// Its code must stay in the processor's cache of instructions, and a larger one is worth threads.
bool has_short_code(const Routine::Product& p, int64_t lanes) {
  constexpr int64_t most_row_terms = 1024, most_tile_terms = 256, most_packs = 8,
                    most_terms = 16384,
                    most_reach = 1 << 27;  // so that offsets have 32 bits
  if (p.m * std::abs(p.a_row) + p.n * std::abs(p.b_column) +
          p.k * (std::abs(p.a_step) + std::abs(p.b_step)) >
      most_reach)
    return false;
  if (p.is_by_inner_products())
    return p.k <= 32 * lanes && p.n * (ceil_div(p.k, lanes) + 2) <= most_row_terms;
  const int64_t packs = ceil_div(p.n, lanes), terms = p.k * packs;
  return p.b_column == 1 && p.n > 1 &&
         (p.m == 1 ? terms <= most_row_terms && packs <= 4 * most_packs
                   : terms <= most_tile_terms && packs <= most_packs && p.m * terms <= most_terms);
}

}  // namespace

Routine::Product product_of(const PlanStep& step) {
  const Matrices s(launch_of(step));
  if (s.n == 1) return {1, s.m, s.k, 0, s.b_step, s.a_step, s.a_row};
  return {s.m, s.n, s.k, s.a_row, s.a_step, s.b_step, s.b_column};
}

bool is_small_product(const PlanStep& step) {
  return may_be_spelled_out(step) &&
         has_short_code(product_of(step), host::lanes_of(step.outputs[0].dtype));
}

void lay_out_small_products(Plan& plan) {
  constexpr int64_t least_rows = 9;  // with fewer, a copy does not pay, and a block may take it
  std::multimap<int, std::pair<BufferView, size_t>> copied;  // by buffer: a view, and its step
  for (PlanStep& step : std::exchange(plan.steps, {})) {
    const Routine::Product p = may_be_spelled_out(step) && step.outputs[0].rank == 2
                                   ? product_of(step)
                                   : Routine::Product{};
    if (p.m < least_rows) {
      plan.steps.push_back(std::move(step));
      continue;
    }
    const BufferView out = step.outputs[0];
    const int64_t lanes = host::lanes_of(out.dtype);
    MatmulAttrs attrs = step.attributes.as<MatmulAttrs>();
    const bool is_deep = 2 * p.n <= lanes && p.m >= 4 * lanes && p.k >= 128 && p.a_row == 1;
    if (step.inputs.size() == 2 &&
        (is_deep ||
         (4 * p.n <= lanes &&
          has_short_code({p.n, p.m, p.k, p.b_column, p.b_step, p.a_step, p.a_row}, lanes)))) {
      // So few columns would leave most lanes empty.
      std::swap(step.inputs[0], step.inputs[1]);
      step.attributes = Attributes(MatmulAttrs{!attrs.transpose_b, !attrs.transpose_a, false});
      step.outputs[0] = dense_like(plan, out, {p.n, p.m});
      plan.steps.push_back(step);
      plan.steps.push_back(copy_step(out, with_last_axes_swapped(step.outputs[0]), step.segment));
      continue;
    }
    if (p.b_column != 1 && has_short_code({p.m, p.n, p.k, p.a_row, p.a_step, p.n, 1}, lanes)) {
      const BufferView b =
          attrs.transpose_b ? with_last_axes_swapped(step.inputs[1]) : step.inputs[1];
      const auto [first, end] = copied.equal_range(b.buffer);
      auto found = std::find_if(first, end, [&](const auto& each) {
        return same_view(each.second.first, b) &&
               plan.steps[each.second.second].segment == step.segment;
      });
      if (found == end) {
        found = copied.emplace(b.buffer, std::pair(b, plan.steps.size()));
        plan.steps.push_back(copy_step(dense_like(plan, out, {p.k, p.n}), b, step.segment));
      }
      step.inputs[1] = plan.steps[found->second.second].outputs[0];
      attrs.transpose_b = false;
      step.attributes = Attributes(attrs);
    }
    plan.steps.push_back(std::move(step));
  }
}

}  // namespace reel::detail::compiler
