// Turns a graph into a program: it runs the passes, and then gives each step its code.
//
// `describe` prints the outcome, as `explain()` shows it: one line for each kernel that a call
// runs.
#include <reel/detail/fail.h>
#include <reel/device.h>

#include <algorithm>
#include <cassert>
#include <set>

#include "core/array.h"
#include "run/program.h"

namespace reel::detail::compiler {
namespace {

using Kind = Buffer::Kind;

constexpr size_t most_idle_frames = 64;
constexpr size_t least_long_graph = 10'000;  // ops
constexpr int64_t least_large_workspace = int64_t{16} << 20;

/// They gain where the call of a kernel would take as long as its work.
void spell_out_small_updates(Plan& plan) {
  spell_out_updates(plan, machine_vector_bytes() > 0 ? 4096 : -1);
}

std::unique_ptr<FusedKernel> machine_code_for(const Routine& chain) {
  return fits_machine_code(chain) ? as_machine_code(chain) : nullptr;
}

/// The results of a body are written where its caller says.
void add_body(Program::Code& code, const Plan& plan, const PlanStep& step) {
  if (step.bands) {
    code.body = std::make_unique<Program>(step.bands->body);
  } else if (step.kind == PlanStep::Kind::scan) {
    code.body = std::make_unique<Program>(body_of(plan, step));
  }
  code.operands = step.inputs;
  code.operands.insert(code.operands.end(), step.outputs.begin(), step.outputs.end());
}

/// A short copy into one stretch of memory is a chain as well.
void add_copy(Program::Code& code, const Plan& plan, const PlanStep& copy) {
  if (copy.device() >= 0) return;
  if (copy.outputs[0].dense) code.fused = machine_code_for(routine_of_chain(plan, {&copy, 1}, {}));
  if (!code.fused) code.prepared = host::prepare_copy(copy.outputs[0], copy.inputs[0]);
  if (code.fused || code.prepared) code.operands = {copy.outputs[0], copy.inputs[0]};
}

void add_fused(Program::Code& code, const Plan& plan, const PlanStep& step) {
  const Routine routine = step.is_block() ? routine_of_block(plan, step)
                                          : routine_of_chain(plan, step.chain, step.folding);
  for (const Routine::Operand& operand : routine.operands) code.operands.push_back(operand.view);
  if (step.is_block()) {
    code.fused = as_machine_code(routine);
    if (!code.fused) code.fused = interpreted(routine);
  } else {
    if (step.is_fused()) code.fused = machine_code_for(routine);
    if (!code.fused) code.fused = tiled_chain(routine, !step.is_fused());
  }
}

/// Returns false if the product is not small, or there is no machine code to be had.
bool add_small_product(Program::Code& code, const Plan& plan, const PlanStep& step) {
  if (!is_small_product(step)) return false;
  const Routine routine = routine_of_product(plan, step);
  code.fused = machine_code_for(routine);
  if (!code.fused) return false;
  for (const Routine::Operand& operand : routine.operands) code.operands.push_back(operand.view);
  return true;
}

void add_product(Program::Code& code, const PlanStep& step) {
  code.prepared = host::prepare_matmul(launch_of(step));
  if (!code.prepared) return;
  code.operands = step.outputs;
  code.operands.insert(code.operands.end(), step.inputs.begin(), step.inputs.end());
}

Program::Code code_for(const Plan& plan, const PlanStep& step, GpuLibrary& library) {
  Program::Code code{.name = name_of(step)};
  if (step.shares_launch) return code;
  if (teams_of(step)) {
    const PlanStep *end = &step + 1, *const last = plan.steps.data() + plan.steps.size();
    while (end != last && end->shares_launch) ++end;
    code.generated = library.add(plan, {&step, end}, code.operands);
    return code;
  }
  if (step.packs_weights) code.weights = std::make_unique<PackedWeights>();
  if (add_small_product(code, plan, step)) return code;
  switch (step.kind) {
    case PlanStep::Kind::kernel:
      if (step.prim == Prim::matmul && step.device() < 0 && !step.packs_weights &&
          !step.rounds_to_bf16)
        add_product(code, step);
      break;
    case PlanStep::Kind::copy:
      add_copy(code, plan, step);
      break;
    case PlanStep::Kind::chain:
    case PlanStep::Kind::block:
    case PlanStep::Kind::product_with_epilogue:
      add_fused(code, plan, step);
      break;
    case PlanStep::Kind::scan:
    case PlanStep::Kind::call:
    case PlanStep::Kind::bands:
      add_body(code, plan, step);
  }
  return code;
}

/// Lists what a segment takes and gives. Results go by their places among the segment's own.
void arrange(const Plan& plan, size_t number, Program::Segment& segment,
             std::vector<int>& holders) {
  std::set<int> read;
  for (size_t at = segment.begin; at < segment.end; ++at) {
    each_input(plan.steps[at], [&](const BufferView& input) { read.insert(input.buffer); });
  }
  if (const auto& condition = plan.segments[number].condition) read.insert(condition->buffer);
  // A buffer is best held by a result that shows all of it, and then by one that replaces an input.
  const auto rank = [&](int k) {
    const auto& [view, unused, replaces] = plan.results[segment.results[k]];
    if (!same_view(*view, plan.whole(view->buffer))) return 0;
    return replaces && replaces == plan.buffers[view->buffer].input ? 2 : 1;
  };
  std::vector<Program::Made> given;
  for (int k = 0; k < std::ssize(segment.results); ++k) {
    const std::optional<BufferView>& view = plan.results[segment.results[k]].view;
    if (!view) continue;
    const int buffer = view->buffer;
    given.push_back({buffer, k});
    read.insert(buffer);
    if (plan.buffers[buffer].kind == Kind::result &&
        (holders[buffer] < 0 || rank(k) > rank(holders[buffer])))
      holders[buffer] = k;
  }
  for (const auto [buffer, k] : given) {
    if (holders[buffer] == k) segment.made.push_back({buffer, k});
    if (holders[buffer] != k || rank(k) == 0) segment.shown.push_back(k);
  }
  for (const int buffer : read) {
    if (plan.buffers[buffer].kind == Kind::input)
      segment.inputs.emplace_back(buffer, *plan.buffers[buffer].input);
  }
}

/// A line for each step, and for each guard.
std::string steps_of(const Program& program, const std::string& indent) {
  const Plan& plan = program.plan;
  const auto name_of = [&](std::optional<size_t> next) {
    return next ? join("segment ", *next) : "not seen yet";
  };
  std::string text;
  for (size_t number = 0; number < plan.segments.size(); ++number) {
    const Plan::Segment &segment = plan.segments[number], &parent = plan.segments[segment.parent];
    if (parent.origin != segment.origin)
      text += join("\n", indent, !parent.condition ? "and for gradients" : name_of(number), ":");
    for (size_t at = program.segments[number].begin; at < program.segments[number].end; ++at) {
      const PlanStep& step = plan.steps[at];
      const Program::Code& code = program.code[at];
      const Layout& made = (step.is_fused() ? step.chain[0] : step).outputs[0];
      text += join("\n", indent, "  ", code.name, "  ");
      if (step.kind == PlanStep::Kind::scan) {
        const ScanShape& shape = step.scan().shape;
        text += shape.end == ScanShape::End::condition ? "until it stops:"
                                                       : join("over ", shape.length, " rows:");
        text += steps_of(*code.body, indent + "  ");
      } else if (step.bands) {
        text += join(step.bands->count, " of them:", steps_of(*code.body, indent + "  "));
      } else {
        text += join(made.dtype, " ", shape_of(made),
                     made.device < 0 ? "" : join(" on ", Device{made.device}),
                     code.weights ? "  with packed weights" : "",
                     step.rounds_to_bf16 ? "  in bf16" : "",
                     step.shares_launch ? "  in the same launch" : "",
                     code.fused && code.fused->machine_code ? "  as machine code" : "");
      }
    }
    if (segment.condition)
      text += join("\n", indent, "  if true: ", name_of(segment.next[1]),
                   "; if false: ", name_of(segment.next[0]));
  }
  return text;
}

}  // namespace

Program::Program(Plan settled)
    : plan(after_passes(
          std::move(settled),
          {lay_out_small_products, fuse_chains, attach_epilogues, stage_host_values,
           separate_inputs, join_puts, nest_buffers, join_launches, plan_memory, expand_copies})),
      holders(plan.buffers.size(), -1),
      segments(plan.segments.size()),
      starts(segments.size()) {
  for (const PlanStep& step : plan.steps) code.push_back(code_for(plan, step, library));
  library.compile(plan.gpu);
  for (int k = 0; k < std::ssize(plan.results); ++k)
    segments[plan.results[k].segment].results.push_back(k);
  for (size_t at = 0, number = 0; number < segments.size(); ++number) {
    Segment& segment = segments[number];
    for (segment.begin = segment.first_on_gpu = at;
         at < code.size() && plan.steps[at].segment == number; ++at) {
      const PlanStep& step = plan.steps[at];
      if (is_for_the_host(step)) segment.first_on_gpu = at + 1;
      if (step.device() < 0 && !step.joins_pieces && !step.has_body()) ++segment.launches;
    }
    segment.end = at;
    arrange(plan, number, segment, holders);
  }
  for (size_t number = segments.size(); number-- > 0;) {
    const Plan::Segment& part = plan.segments[number];
    starts[part.origin] = number;
    Segment& segment = segments[number];
    segment.origin = part.origin;
    for (const int k : {0, 1}) segment.next[k] = part.next[k].value_or(0);
    segment.tests_a_byte =
        part.condition && part.condition->dtype == boolean && part.condition->device < 0;
    segment.ends_in_guard =
        part.condition || (part.next[0] && segments[*part.next[0]].ends_in_guard);
  }
  // A block's code needs none of its members. The first stays to describe it.
  for (PlanStep& step : plan.steps) {
    if (step.is_block()) step.chain = {step.chain[0]};
    step.chain.shrink_to_fit();
  }
  plan.steps.shrink_to_fit();
  assert(segments.back().end == code.size() && "steps are in the order of their segments");
}

void Program::note_capture(const char* failure) const {
  const std::lock_guard lock(mutex);
  capture_failure = failure ? failure : "";
}

Program::~Program() { delete latest_frame.load(); }

std::unique_ptr<const Program> standalone_program_of(Graph graph) {
  Plan plan = after_passes(simplified(std::move(graph)), {spell_out_small_updates, settle_rows});
  plan.is_standalone = true;
  return std::make_unique<const Program>(std::move(plan));
}

std::shared_ptr<const Program> program_of(Graph graph) {
  assert(!flaw_of(graph));
  // What the traced run has left in the cache is of no use to the passes or to a large workspace.
  if (graph.ops.size() >= least_long_graph) release_cached_memory(cpu);
  auto program = std::make_shared<const Program>(after_passes(
      simplified(std::move(graph)), {cut_into_bands, spell_out_small_updates, settle_results}));
  if (program->plan.workspace_bytes[0] >= least_large_workspace) release_cached_memory(cpu);
  return program;
}

BorrowedFrame borrow_frame(const Program& program) {
  if (Frame* latest = program.latest_frame.exchange(nullptr, std::memory_order_acquire))
    return BorrowedFrame(latest);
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
  frame->rest();
  const Program& program = frame->program();
  std::unique_ptr<Frame> earlier(program.latest_frame.exchange(frame, std::memory_order_acq_rel));
  if (!earlier) return;
  const std::lock_guard lock(program.mutex);
  if (program.idle_frames.size() < most_idle_frames)
    program.idle_frames.push_back(std::move(earlier));
}

std::string describe(const Program& program) {
  const Plan& plan = program.plan;
  const auto has_kind = [&](Kind kind) {
    return std::ranges::count(plan.buffers, kind, &Buffer::kind);
  };
  const auto overwrites = [](const Buffer& each) {
    return each.kind == Kind::result && each.input;
  };
  const std::lock_guard lock(program.mutex);
  const std::string& failure = program.capture_failure;
  return join("steps: ", program.code.size(),
              "; workspace: ", plan.workspace_bytes[0] + plan.workspace_bytes[1],
              " bytes; results: ", has_kind(Kind::result),
              ", in place: ", std::ranges::count_if(plan.buffers, overwrites),
              failure.empty() ? "" : join("; its last CUDA graph was lost: ", failure),
              steps_of(program, "  "));
}

}  // namespace reel::detail::compiler
