#include <reel/detail/fail.h>

#include <algorithm>
#include <cassert>
#include <set>

#include "core/array.h"
#include "program/program.h"

namespace reel::detail {
namespace {

using Kind = Buffer::Kind;

constexpr size_t most_idle_frames = 64;

Plan optimized(Graph graph) {
  precompute_constants(graph);
  Plan plan = lower(graph);
  for (const auto pass : {merge_common_steps, contract_outer_products, drop_dead_steps,
                          absorb_addends, merge_thin_products, settle_results, fuse_chains,
                          attach_epilogues, stage_host_values, plan_memory, expand_copies}) {
    pass(plan);
  }
  return plan;
}

Program::Code code_for(const Plan& plan, const PlanStep& step, GpuLibrary& library) {
  Program::Code code{.name = name_of(step)};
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

/// Lists what a segment takes and gives.
void arrange(const Plan& plan, size_t number, Program::Segment& segment,
             std::vector<int>& holders) {
  std::set<int> read;
  for (size_t at = segment.begin; at < segment.end; ++at) {
    each_input(plan.steps[at], [&](const Place& input) { read.insert(input.buffer); });
  }
  // A buffer is best held by a result that shows all of it, and then by one that replaces an input.
  const auto rank = [&](int k) {
    const auto& [place, unused, replaces] = plan.results[k];
    if (!same_place(place, plan.whole(place.buffer))) return 0;
    return replaces == plan.buffers[place.buffer].input ? 2 : 1;
  };
  std::vector<int> given;
  for (int k = 0; k < std::ssize(plan.results); ++k) {
    const int buffer = plan.results[k].place.buffer;
    if (buffer < 0 || plan.results[k].segment != number) continue;
    given.push_back(k);
    read.insert(buffer);
    if (holders[buffer] < 0 || rank(k) > rank(holders[buffer])) holders[buffer] = k;
  }
  for (const int k : given) {
    const int buffer = plan.results[k].place.buffer;
    const bool holds = plan.buffers[buffer].kind == Kind::result && holders[buffer] == k;
    if (holds) segment.made.push_back({buffer, k});
    if (!holds || rank(k) == 0) segment.shown.push_back(k);
  }
  for (const int buffer : read) {
    if (plan.buffers[buffer].kind == Kind::input)
      segment.inputs.emplace_back(buffer, plan.buffers[buffer].input);
  }
}

}  // namespace

Program::Program(Graph graph)
    : plan(optimized(std::move(graph))), holders(plan.buffers.size(), -1) {
  for (const PlanStep& step : plan.steps) code.push_back(code_for(plan, step, library));
  library.compile(plan.gpu);
  for (size_t at = 0, number = 0; number < plan.segment_count; ++number) {
    Segment& segment = segments.emplace_back();
    for (segment.begin = segment.first_on_gpu = at;
         at < code.size() && plan.steps[at].segment == number; ++at) {
      const PlanStep& step = plan.steps[at];
      if (step.device() < 0 || step.prim == Prim::transfer) segment.first_on_gpu = at + 1;
      if (step.device() < 0 && !step.joins_pieces) ++segment.launches;
    }
    segment.end = at;
    arrange(plan, number, segment, holders);
  }
  assert(segments.back().end == code.size() && "steps are in the order of their segments");
}

std::shared_ptr<const Program> program_of(Graph graph) {
  assert(!flaw_of(graph));
  return std::make_shared<const Program>(std::move(graph));
}

BorrowedFrame borrow_frame(const Program& program) {
  const std::lock_guard lock(program.mutex);
  auto& idle = program.idle_frames;
  if (idle.empty()) {
    idle.reserve(most_idle_frames);  // so that giving a frame back cannot fail
    return BorrowedFrame(new Frame(program));
  }
  BorrowedFrame frame(idle.back().release());
  idle.pop_back();
  return frame;
}

void ReturnFrame::operator()(Frame* frame) const noexcept {
  std::unique_ptr<Frame> owned(frame);
  frame->rest();
  const Program& program = frame->program();
  const std::lock_guard lock(program.mutex);
  if (program.idle_frames.size() < most_idle_frames)
    program.idle_frames.push_back(std::move(owned));
}

void run_segment(Frame& frame, size_t segment, const Tensor* const* inputs, Tensor* results,
                 bool in_place) {
  assert(segment < frame.program().segments.size());
  frame.run(segment, inputs, results, in_place);
}

std::string describe(const Program& program) {
  const Plan& plan = program.plan;
  const std::vector<Program::Code>& code = program.code;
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
    if (step.segment != (at == 0 ? 0 : plan.steps[at - 1].segment))
      text += "\n  and for gradients:";
    text += join("\n    ", code[at].name, "  ", made.dtype, " ", shape_of(made),
                 made.device < 0 ? "" : join(" on ", Device{made.device}));
  }
  return text;
}

}  // namespace reel::detail
