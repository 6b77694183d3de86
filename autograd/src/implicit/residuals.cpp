// The two ways to keep a user's function beyond its call: as a recording, or as a tape.
#include <reel/detail/thread_state.h>
#include <reel/internal/implicit.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include "nested/procedure.h"
#include "scan/traced_step.h"
#include "trace/tracer.h"

namespace reel::detail {
namespace {

Tensors rebased(InnerTape tape, const Tensors& links);

/// Lets a tape stand for a function of other tensors, which have the values of its sources. A taped
/// derivative is a longer tape from the same sources, and is rebased in turn.
class Rebased final : public CompoundOp {
 public:
  explicit Rebased(InnerTape tape) : tape_(std::move(tape)) {}

  [[nodiscard]] std::string name() const override { return "a solver's function"; }
  [[nodiscard]] Transparency transparency() const override {
    return Subtape("backward", tape_.outputs, tape_.sources, Subtape::Reach::up_to_targets)
        .transparency();
  }
  Tensors pull_back(Entry& entry, Tensors gradients, const Dependence& needed) override {
    return derived(entry, gradients,
                   [&](const Tensors& seeds) { return tape_.pull_back(seeds, needed, true); });
  }
  Tensors push_forward(Entry& entry, const Tensors& tangents) override {
    return derived(entry, tangents,
                   [&](const Tensors& seeds) { return tape_.push_forward(seeds); });
  }
  std::optional<InnerTape> opened(Entry& /*entry*/) override { return tape_; }

 private:
  Tensors derived(Entry& entry, const Tensors& seeds, const ListFunction& pass) const {
    if (!modes.taping) return pass(seeds);
    Tensors roots = detached(seeds);
    for (Tensor& root : roots) {
      if (root.defined()) root = fresh_root(root);
    }
    return rebased({pass(roots), joined(tape_.sources, roots)},
                   joined({entry.inputs(), entry.inputs() + entry.input_count}, seeds));
  }

  InnerTape tape_;
};

Tensors rebased(InnerTape tape, const Tensors& links) {
  Tensors outputs = detached(tape.outputs);
  if (!modes.taping) return outputs;
  const Tensor whole = tape_compound(std::make_shared<Rebased>(std::move(tape)), links);
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].defined()) project(whole, k, outputs[k]);
  }
  return outputs;
}

}  // namespace

// The function is traced as the step of a loop whose carry is z.
std::optional<Residual> recorded_residual(const char* op, const Function& f,
                                          const Tensor& example) {
  if (modes.widening || !Observer::are_all<Tracer>()) return {};
  const bool is_taping = modes.taping;
  const Scoped taping(modes.taping, true);
  const LoopSpec spec{LoopSpec::Kind::scan, 2};
  const auto step = [&](const Carried& at) { return Carried{{f(at.carries[0])}, {}}; };
  TracedStep traced = trace_step(spec, step, {{contiguous(example.detach())}, {}});
  if (traced.obstacle || !traced.written_cells.empty()) return {};
  Tensors operands;
  const std::shared_ptr<const Loop> loop = close_loop(spec, traced, 0, operands);
  const auto evaluate = [loop](const Tensors& given) {
    return interpret(loop->body, given, std::span(loop->body.results).first(1))[0];
  };
  const Tensors captured = rest_of(operands, 1);
  return Residual{{op, {}, loop}, evaluate, is_taping ? captured : detached(captured)};
}

Residual residual_from_tape(const char* op, const Tensor& y, const Tensor& root) {
  const Tensors captured = entries_around(y, root);
  const auto evaluate = [tape = InnerTape{{y}, joined({root}, captured)}](const Tensors& given) {
    return rebased(tape, given)[0];
  };
  return {{.name = op, .is_recordable = false}, evaluate, captured};
}

}  // namespace reel::detail
