// Runs a chain inside the CPU product that feeds it.
//
// In `relu(matmul(x, w) + b)`, each tile of the product goes through the chain while it is still in
// the cache, or in the registers if the product is small. After a large product, a chain that
// machine code can take stays apart, since that is faster still.
#include <algorithm>

#include "codegen/routine.h"

namespace reel::detail::compiler {
namespace {

/// Whether the step is a product whose elements the chain takes one by one.
bool feeds(const Plan& plan, const PlanStep& product, const PlanStep& chain) {
  if (product.kind != PlanStep::Kind::kernel || product.segment != chain.segment ||
      (product.prim != Prim::matmul && product.prim != Prim::conv))
    return false;
  return std::ranges::all_of(chain.chain, [&](const PlanStep& member) {
    return std::ranges::all_of(member.inputs, [&](const BufferView& input) {
      return input.buffer != product.outputs[0].buffer ||
             (input.numel == chain.count() && plan.reads_in_order(member, input));
    });
  });
}

bool pays(const Plan& plan, const PlanStep& joined) {
  constexpr int64_t least_count = 4096;  // a smaller product stays in the cache anyway
  if (is_small_product(joined)) return fits_machine_code(routine_of_product(plan, joined));
  return joined.count() >= least_count &&
         !fits_machine_code(routine_of_chain(plan, joined.chain, {}));
}

}  // namespace

void attach_epilogues(Plan& plan) {
  const std::vector<int> uses = use_counts(plan);
  std::vector<int> writers = writers_of(plan), earlier_uses(uses.size());
  for (int at = 0; at < std::ssize(plan.steps); ++at) {
    PlanStep& step = plan.steps[at];
    int latest = -1,
        source = -1;  // of the steps that it reads from, and of the products among them
    const bool is_map = step.kind == PlanStep::Kind::chain && step.device() < 0 &&
                        step.folding.rows == 0 && !step.chain.back().is_update;
    each_input(step, [&](const BufferView& input) {
      const int writer = writers[input.buffer];
      if (!is_map || writer == at) return;
      latest = std::max(latest, writer);
      if (writer > source && feeds(plan, plan.steps[writer], step)) source = writer;
    });
    const int product = source < 0 ? -1 : plan.steps[source].outputs[0].buffer;
    // The chain moves up to the product, or the product down past what the chain waits for.
    const bool may_meet = source >= 0 && (source == latest || earlier_uses[product] == 0);
    int own_uses = 0;
    each_input(step, [&](const BufferView& input) {
      ++earlier_uses[input.buffer];
      own_uses += input.buffer == product ? 1 : 0;
    });
    if (!may_meet) continue;
    PlanStep joined = plan.steps[source];
    joined.kind = PlanStep::Kind::product_with_epilogue;
    joined.chain = step.chain;
    joined.hides_product = own_uses == uses[product];
    if (!pays(plan, joined)) continue;
    const int place = source == latest ? source : at;
    each_output(joined, [&](const BufferView& output) { writers[output.buffer] = place; });
    step = plan.steps[source] = {.kind = PlanStep::Kind::chain};
    plan.steps[place] = std::move(joined);
  }
  std::erase_if(plan.steps,
                [](const PlanStep& step) { return step.is_fused() && step.chain.empty(); });
}

}  // namespace reel::detail::compiler
