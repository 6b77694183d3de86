// Places temporaries in one workspace for each device, by their lifetimes.
//
// In `matmul(tanh(matmul(x, a)), b)`, the `tanh` is the last to read the first product, and so
// takes over its memory. A result that replaces a Variable's value may be written over that value.
#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "core/outputs.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

using Kind = Buffer::Kind;

/// Hands out the smallest gap that fits, and joins neighbouring gaps.
class Arena {
 public:
  int64_t take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {
      const bool ends_free = !gaps_.empty() && end_of(*gaps_.rbegin()) == size;
      const int64_t start = ends_free ? remove(std::prev(gaps_.end())) : size;
      size = start + bytes;
      return start;
    }
    const auto [length, start] = *fit;
    remove(gaps_.find(start));
    if (length > bytes) give_back(start + bytes, length - bytes);
    return start;
  }

  void give_back(int64_t start, int64_t bytes) {
    int64_t end = start + bytes;
    if (const auto next = gaps_.find(end); next != gaps_.end()) {
      end = end_of(*next);
      remove(next);
    }
    const auto later = gaps_.lower_bound(start);
    if (later != gaps_.begin() && end_of(*std::prev(later)) == start)
      start = remove(std::prev(later));
    gaps_.emplace(start, end - start);
    by_size_.emplace(end - start, start);
  }

  int64_t size = 0;

 private:
  using Gaps = std::map<int64_t, int64_t>;  // start, length

  static int64_t end_of(const Gaps::value_type& gap) { return gap.first + gap.second; }

  int64_t remove(Gaps::iterator gap) {
    const auto [start, length] = *gap;
    by_size_.erase({length, start});
    gaps_.erase(gap);
    return start;
  }

  Gaps gaps_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

/// Whether the step is right with buffer `to`, which it writes, in the memory of `from`.
bool may_share(const Plan& plan, const PlanStep& step, int to, int from) {
  const Buffer &target = plan.buffers[to], &source = plan.buffers[from];
  if (target.bytes() != source.bytes() || target.layout.numel != source.layout.numel ||
      target.layout.device != source.layout.device) {
    return false;
  }
  if (step.is_block() || step.has_body()) return step.is_block();
  int reads = 0;
  each_input(step, [&](const BufferView& input) { reads += input.buffer == from ? 1 : 0; });
  for (size_t k = 0; k < step.outputs.size(); ++k) {
    if (step.outputs[k].buffer != to) continue;
    if (is_elementwise(step.prim)) return false;  // those that share memory are in chains
    const auto i = structure_of(step.prim).reusable_input(step.attributes, step.inputs.size(), k);
    return i && reads == 1 && step.inputs[*i].buffer == from && plan.covers(step.inputs[*i]) &&
           same_order(step.inputs[*i], step.outputs[k]);
  }
  // In a chain, every read must be of the element at hand, and come before the write.
  for (const PlanStep& member : step.chain) {
    for (const BufferView& input : member.inputs) {
      const bool is_safe = input.numel == member.count() && plan.reads_in_order(member, input);
      reads -= input.buffer == from && is_safe ? 1 : 0;
    }
    if (member.outputs[0].buffer == to) return reads == 0 && member.prim != Prim::reduce;
  }
  return false;
}

bool may_fail(const Plan& plan, const PlanStep& step) {
  if (plan.is_standalone) return !step.is_fused() && checks_values(step.prim, step.callee.get());
  if (step.callee || step.prim == Prim::put) return true;  // whose undo log takes memory
  // A chain needs scratch space only for its reductions.
  const Fails chain_fails = step.folding.rows == 0 ? Fails::never : Fails::memory;
  const Fails fails = step.is_fused() ? chain_fails : about(step.prim).fails;
  return step.device() < 0 ? fails != Fails::never : fails == Fails::library;
}

class Planner {
 public:
  explicit Planner(Plan& plan)
      : plan_(plan),
        first_(plan.buffers.size(), -1),
        last_(plan.buffers.size(), -1),
        has_parts_(plan.buffers.size()) {
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.kind == Kind::part) has_parts_[*buffer.host] = true;
    }
    for (int at = 0; at < std::ssize(plan.steps); ++at) {
      const PlanStep& step = plan.steps[at];
      each_output(step, [&](const BufferView& output) {
        const int buffer = owner_of(output);
        if (first_[buffer] < 0) first_[buffer] = at;
        last_[buffer] = at;
      });
      each_input(step, [&](const BufferView& input) {
        // A segment that may run again spares what an earlier one has left.
        const int writer = first_[owner_of(input)];
        const Plan::Segment& segment = plan.segments[step.segment];
        const bool is_handed_on =
            writer >= 0 && segment.repeats &&
            plan.segments[plan.steps[writer].segment].origin != segment.origin;
        last_[owner_of(input)] = is_handed_on ? INT_MAX : at;
      });
    }
    for (size_t buffer = 0; buffer < last_.size(); ++buffer) {
      if (plan.buffers[buffer].is_kept) last_[buffer] = INT_MAX;
    }
    for (const Plan::Segment& segment : plan.segments) {
      if (segment.condition) last_[owner_of(*segment.condition)] = INT_MAX;
    }
  }

  void place_temporaries() {
    std::vector<bool> holds(plan_.buffers.size());  // memory that is still to be given back
    for (Buffer& buffer : plan_.buffers) {
      if (buffer.is_kept) buffer.offset = arena_of(buffer).take(room_for(buffer));
    }
    for (int at = 0; at < std::ssize(plan_.steps); ++at) {
      const PlanStep& step = plan_.steps[at];
      each_output(step, [&](const BufferView& output) {
        const int owner = owner_of(output);
        Buffer& buffer = plan_.buffers[owner];
        if (buffer.kind != Kind::temporary || first_[owner] != at || holds[owner] || buffer.is_kept)
          return;
        int donor = -1;
        if (!step.is_block() && !has_parts_[owner]) {
          each_input(step, [&](const BufferView& input) {
            const int from = input.buffer;
            if (donor >= 0 || !holds[from] || has_parts_[from] || last_[from] != at) return;
            if (may_take_over(from, at, output.buffer)) donor = from;
          });
        }
        if (donor >= 0) holds[donor] = false;
        buffer.offset =
            donor >= 0 ? plan_.buffers[donor].offset : arena_of(buffer).take(room_for(buffer));
        holds[owner] = true;
      });
      // The steps of one launch run side by side, so what they free is free only after the last.
      if (at + 1 < std::ssize(plan_.steps) && plan_.steps[at + 1].shares_launch) continue;
      const auto release = [&](const BufferView& view) {
        const int owner = owner_of(view);
        if (!holds[owner] || last_[owner] > at) return;
        const Buffer& buffer = plan_.buffers[owner];
        arena_of(buffer).give_back(buffer.offset, room_for(buffer));
        holds[owner] = false;
      };
      for (int member = launch_start(at); member <= at; ++member) {
        each_input(plan_.steps[member], release);
        each_output(plan_.steps[member], release);
      }
    }
    for (const int k : {0, 1}) plan_.workspace_bytes[k] = arenas_[k].size;
  }

  /// State is written in place only once nothing can fail, so that an error leaves it whole. A
  /// `put` need not wait, since the frame can take it back.
  void choose_overwrites() {
    if (std::ranges::any_of(plan_.segments, &Plan::Segment::repeats)) return;
    std::map<std::pair<size_t, int>, int> inputs;  // buffers, by segment and position
    std::vector<bool> is_shown(plan_.buffers.size());
    for (int buffer = 0; buffer < std::ssize(plan_.buffers); ++buffer) {
      const Buffer& each = plan_.buffers[buffer];
      if (each.kind == Kind::input) inputs.emplace(std::pair(each.segment, *each.input), buffer);
    }
    each_outward_view(plan_, [&](const BufferView& view) { is_shown[view.buffer] = true; });
    std::vector<int> safe_from(plan_.segments.size());
    for (int at = 0; at < std::ssize(plan_.steps); ++at) {
      if (may_fail(plan_, plan_.steps[at])) safe_from[plan_.steps[at].segment] = at + 1;
    }
    for (const auto& [result, segment, replaces] : plan_.results) {
      if (!result || !replaces || !inputs.contains({0, *replaces})) continue;
      const BufferView& view = *result;
      Buffer& buffer = plan_.buffers[view.buffer];
      const auto read = inputs.find({segment, *replaces});
      const int at = first_[view.buffer];
      BufferView old = plan_.whole(inputs.at({0, *replaces}));
      old.buffer = view.buffer;
      // The undo log takes back a write into the variable itself, and no other.
      const bool is_logged = at >= 0 && plan_.steps[at].prim == Prim::put && read != inputs.end() &&
                             plan_.steps[at].inputs[0].buffer == read->second;
      const bool is_safe = at >= safe_from[segment] || (is_logged && !plan_.is_standalone);
      if (buffer.kind != Kind::result || buffer.input || !is_safe || !plan_.covers(view) ||
          !same_view(old, view) || old.dtype != view.dtype || old.device != view.device) {
        continue;
      }
      if (read == inputs.end() ||
          (!is_shown[read->second] && is_done_with(read->second, at, view.buffer)))
        buffer.input = replaces;
    }
  }

 private:
  [[nodiscard]] int owner_of(const BufferView& view) const {
    int buffer = view.buffer;
    while (plan_.buffers[buffer].kind == Kind::part) buffer = *plan_.buffers[buffer].host;
    return buffer;
  }

  /// Whether step `at` may write buffer `to` over buffer `from`.
  [[nodiscard]] bool is_done_with(int from, int at, int to) const {
    return last_[from] < at ? !is_read_beside(from, at)
                            : last_[from] == at && !has_parts_[to] && may_take_over(from, at, to);
  }

  /// The same for a step that is the last to read `from`.
  [[nodiscard]] bool may_take_over(int from, int at, int to) const {
    return !is_read_beside(from, at) && may_share(plan_, plan_.steps[at], to, from);
  }

  /// Whether an earlier step of the same launch may still be reading the buffer.
  [[nodiscard]] bool is_read_beside(int buffer, int at) const {
    bool is_read = false;
    for (int member = launch_start(at); member < at; ++member) {
      if (plan_.steps[member].track == plan_.steps[at].track) continue;
      each_input(plan_.steps[member],
                 [&](const BufferView& input) { is_read = is_read || owner_of(input) == buffer; });
    }
    return is_read;
  }

  [[nodiscard]] int launch_start(int at) const {
    while (plan_.steps[at].shares_launch) --at;
    return at;
  }

  Arena& arena_of(const Buffer& buffer) { return arenas_[buffer.layout.device < 0 ? 0 : 1]; }

  /// Whole cache lines on the CPU, and what cuBLAS and cuDNN like best on a GPU.
  static int64_t room_for(const Buffer& buffer) {
    const int64_t unit = buffer.layout.device < 0 ? 64 : 256;
    return ceil_div(std::max<int64_t>(buffer.bytes(), 1), unit) * unit;
  }

  Plan& plan_;
  std::vector<int> first_, last_;  // the steps between which each buffer lives
  std::vector<bool> has_parts_;
  Arena arenas_[2];
};

}  // namespace

void join_puts(Plan& plan) {
  std::vector<int> last_read(plan.buffers.size(), -1), renamed(plan.buffers.size(), -1);
  for (int at = 0; at < std::ssize(plan.steps); ++at)
    each_input(plan.steps[at], [&](const BufferView& input) { last_read[input.buffer] = at; });
  each_outward_view(plan, [&](const BufferView& view) { last_read[view.buffer] = INT_MAX; });
  const auto rename = [&](BufferView& view) {
    if (renamed[view.buffer] >= 0) view.buffer = renamed[view.buffer];
  };
  std::vector<const PlanStep*> puts(plan.buffers.size());
  for (const PlanStep& step : plan.steps) {
    if (step.prim == Prim::put) puts[step.outputs[0].buffer] = &step;
  }
  for (int at = static_cast<int>(plan.steps.size()) - 1; at >= 0; --at) {
    PlanStep& step = plan.steps[at];
    each_output(step, rename);
    if (step.prim != Prim::put || plan.buffers[step.outputs[0].buffer].kind != Kind::result)
      continue;
    const int before = step.inputs[0].buffer;
    if (puts[before] && puts[before]->segment == step.segment && last_read[before] == at &&
        plan.covers(step.inputs[0]) && step.inputs[1].buffer != before &&
        step.inputs[2].buffer != before)
      renamed[before] = step.outputs[0].buffer;
  }
  for (PlanStep& step : plan.steps) each_input(step, rename);
}

void plan_memory(Plan& plan) {
  Planner planner(plan);
  planner.place_temporaries();
  plan.has_offsets = true;
  planner.choose_overwrites();
}

}  // namespace reel::detail::compiler
