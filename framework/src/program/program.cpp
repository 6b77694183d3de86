#include <reel/detail/fail.h>

#include <algorithm>
#include <set>

#include "core/array.h"
#include "program/executable.h"

namespace reel::detail {
namespace {

using Kind = Buffer::Kind;

constexpr size_t most_idle_frames = 64;

Plan optimized(Trace trace) {
  fold_constants(trace);
  Plan plan = lower(trace);
  for (const auto pass :
       {merge_common_steps, drop_dead_steps, absorb_addends, settle_results, fuse_chains,
        attach_epilogues, stage_host_values, plan_memory, expand_copies}) {
    pass(plan);
  }
  return plan;
}

Executable::Code code_for(const Plan& plan, const PlanStep& step, GpuLibrary& library) {
  Executable::Code code{.name = name_of(step)};
  if (step.chain.empty()) return code;
  const ChainOperands chain(plan, step);
  for (const auto& operand : chain.operands) code.operands.push_back(operand.place);
  if (step.device() >= 0) {
    code.generated = library.add(plan, step, chain);
  } else {
    code.chain = (step.count() == 1 ? scalar_chain : tiled_chain)(step, chain);
  }
  return code;
}

/// Lists what a phase takes and gives.
void arrange(const Plan& plan, int number, Executable::Phase& phase, std::vector<int>& holders) {
  std::set<int> read;
  for (size_t at = phase.begin; at < phase.end; ++at) {
    each_input(plan.steps[at], [&](const Place& input) { read.insert(input.buffer); });
  }
  // A buffer is best held by a result that shows all of it, and then by one that replaces an input.
  const auto rank = [&](int k) {
    const auto& [place, unused, replaces] = plan.results[k];
    if (!same_place(place, plan.whole(place.buffer))) return 0;
    return replaces >= 0 && replaces == plan.buffers[place.buffer].input ? 2 : 1;
  };
  std::vector<int> given;
  for (int k = 0; k < std::ssize(plan.results); ++k) {
    const int buffer = plan.results[k].place.buffer;
    if (buffer < 0 || plan.results[k].phase != number) continue;
    given.push_back(k);
    read.insert(buffer);
    if (holders[buffer] < 0 || rank(k) > rank(holders[buffer])) holders[buffer] = k;
  }
  for (const int k : given) {
    const int buffer = plan.results[k].place.buffer;
    const bool holds = plan.buffers[buffer].kind == Kind::result && holders[buffer] == k;
    if (holds) phase.made.push_back({buffer, k});
    if (!holds || rank(k) == 0) phase.shown.push_back(k);
  }
  for (const int buffer : read) {
    if (plan.buffers[buffer].kind == Kind::input)
      phase.inputs.emplace_back(buffer, plan.buffers[buffer].input);
  }
}

}  // namespace

Executable::Executable(Trace trace)
    : plan(optimized(std::move(trace))), holders(plan.buffers.size(), -1) {
  for (const PlanStep& step : plan.steps) code.push_back(code_for(plan, step, library));
  library.compile(plan.gpu);
  for (size_t at = 0; const int number : {0, 1}) {
    Phase& phase = phases[number];
    for (phase.begin = phase.first_on_gpu = at; at < code.size() && plan.steps[at].phase == number;
         ++at) {
      const PlanStep& step = plan.steps[at];
      if (step.device() < 0 || step.prim == Prim::transfer) phase.first_on_gpu = at + 1;
      if (step.device() < 0 && !step.joins_pieces) ++phase.launches;
    }
    phase.end = at;
    arrange(plan, number, phase, holders);
  }
}

Tensor alias_of(const Tensor& x) {
  if (!x.defined()) return {};
  return Access::share(Access::array(share_elements(x, layout_of(x))), Access::node(x));
}

Program::Program(Trace trace) : executable_(std::make_unique<Executable>(std::move(trace))) {}
Program::~Program() = default;

Program::Run::Run(const Program& program) : program_(program) {
  const std::lock_guard lock(program.mutex_);
  auto& idle = program.idle_frames_;
  if (idle.empty()) {
    idle.reserve(most_idle_frames);
    frame_ = std::make_unique<Frame>(*program.executable_);
  } else {
    frame_ = std::move(idle.back());
    idle.pop_back();
  }
}

Program::Run::~Run() {
  frame_->rest();
  const std::lock_guard lock(program_.mutex_);
  if (program_.idle_frames_.size() < most_idle_frames)
    program_.idle_frames_.push_back(std::move(frame_));
}

void Program::Run::operator()(int phase, const Tensor* const* inputs, Tensor* results,
                              bool in_place) const {
  frame_->run(phase, inputs, results, in_place);
}

std::string Program::describe() const {
  const auto& [plan, code, holders, phases, library] = *executable_;
  const auto has_kind = [&](Kind kind) {
    return std::ranges::count(plan.buffers, kind, &Buffer::kind);
  };
  const auto overwrites = [](const Buffer& each) {
    return each.kind == Kind::result && each.input >= 0;
  };
  std::string text = join("steps: ", code.size(),
                          "; workspace: ", plan.workspace_bytes[0] + plan.workspace_bytes[1],
                          " bytes; results: ", has_kind(Kind::result),
                          ", in place: ", std::ranges::count_if(plan.buffers, overwrites));
  for (size_t at = 0; at < code.size(); ++at) {
    const PlanStep& step = plan.steps[at];
    const PlanStep& first = step.is_chain() ? step.chain[0] : step;
    const Layout& made = first.outputs[0];
    if (at == phases[1].begin) text += "\n  and for gradients:";
    text += join("\n    ", code[at].name, "  ", made.dtype, " ",
                 Shape(std::vector(made.sizes, made.sizes + made.rank)),
                 made.device < 0 ? "" : join(" on ", Device{made.device}));
  }
  return text;
}

}  // namespace reel::detail
