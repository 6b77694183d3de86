// The passes that look after a plan's tree of segments.
//
// A function with one `if` that has gone both ways has three segments: the common start, which ends
// in a condition, and one for each outcome.
#include <algorithm>
#include <map>

#include "plan/plan.h"

namespace reel::detail::compiler {

// A value's memory is kept until its last use in this order. So the way out of a loop comes before
// the loop's next iteration, which then has the memory of the iteration before.
void order_segments(Plan& plan) {
  std::vector<Plan::Segment>& segments = plan.segments;
  std::vector<std::vector<size_t>> children(segments.size());
  for (size_t k = 1; k < segments.size(); ++k) children[segments[k].parent].push_back(k);
  std::vector<size_t> downwards{0}, sizes(segments.size(), 1), numbers(segments.size());
  for (size_t k = 0; k < downwards.size(); ++k)
    std::ranges::copy(children[downwards[k]], std::back_inserter(downwards));
  for (const size_t k : downwards | std::views::drop(1) | std::views::reverse)
    sizes[segments[k].parent] += sizes[k];
  for (const size_t k : downwards) {
    std::ranges::sort(children[k], {}, [&](size_t id) { return std::pair(sizes[id], id); });
    for (size_t next = numbers[k] + 1; const size_t child : children[k])
      numbers[child] = std::exchange(next, next + sizes[child]);
  }
  std::vector<Plan::Segment> ordered(segments.size());
  for (size_t k = 0; k < segments.size(); ++k) {
    Plan::Segment& segment = ordered[numbers[k]] = segments[k];
    segment.parent = numbers[segment.parent];
    segment.subtree_end = numbers[k] + sizes[k];
    for (std::optional<size_t>& next : segment.next) {
      if (next) next = numbers[*next];
    }
  }
  segments = std::move(ordered);
  for (Plan::Result& result : plan.results) result.segment = numbers[result.segment];
  for (PlanStep& step : plan.steps) step.segment = numbers[step.segment];
  sort_by_segment(plan.steps);
}

void sort_by_segment(std::vector<PlanStep>& steps) {
  if (std::ranges::is_sorted(steps, {}, &PlanStep::segment)) return;
  // By buckets, since Clang warns of what libstdc++ 12's stable_sort calls.
  std::vector<std::vector<PlanStep>> of_segment(
      std::ranges::max_element(steps, {}, &PlanStep::segment)->segment + 1);
  for (PlanStep& step : steps) of_segment[step.segment].push_back(std::move(step));
  steps.clear();
  for (std::vector<PlanStep>& each : of_segment) std::ranges::move(each, std::back_inserter(steps));
}

// Then a call binds the addresses of its own path alone, and a leaf may write over an input that
// another leaf reads.
void separate_inputs(Plan& plan) {
  std::map<std::pair<size_t, int>, int> copies;  // by segment and buffer
  const auto separate = [&](BufferView& view, size_t segment) {
    if (segment == 0 || plan.buffers[view.buffer].kind != Buffer::Kind::input) return;
    const auto [found, is_new] =
        copies.emplace(std::pair(segment, view.buffer), plan.buffers.size());
    if (is_new) plan.buffers.push_back(Buffer(plan.buffers[view.buffer]));
    view.buffer = found->second;
    plan.buffers[view.buffer].segment = segment;
  };
  for (PlanStep& step : plan.steps)
    each_input(step, [&](BufferView& input) { separate(input, step.segment); });
  for (Plan::Result& result : plan.results) {
    if (result.view) separate(*result.view, result.segment);
  }
  for (size_t k = 0; k < plan.segments.size(); ++k) {
    if (auto& condition = plan.segments[k].condition) separate(*condition, k);
  }
}

}  // namespace reel::detail::compiler
