// Makes a buffer part of the one that it would be copied into.
//
// In `cat({exp(a), sin(b)})`, both pieces are then computed where the result needs them.
#include <algorithm>
#include <climits>
#include <map>

#include "core/array.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

using Kind = Buffer::Kind;

class Nester {
 public:
  explicit Nester(Plan& plan) : plan_(plan), lives_(plan.buffers.size()) {
    for (int at = 0; at < std::ssize(plan.steps); ++at) {
      each_output(plan.steps[at],
                  [&](const BufferView& output) { lives_[output.buffer].writer = at; });
      each_input(plan.steps[at],
                 [&](const BufferView& input) { lives_[input.buffer].readers.push_back(at); });
    }
    each_outward_view(
        plan, [&](const BufferView& view) { lives_[view.buffer].readers.push_back(INT_MAX); });
  }

  void run() {
    for (int at = 0; at < std::ssize(plan_.steps); ++at) {
      const PlanStep& step = plan_.steps[at];
      if (step.device() >= 0) continue;  // whose kernels count on aligned buffers
      if (step.prim == Prim::overwrite) nest_overwrite(at);
      if (step.prim != Prim::cat) continue;
      for (const auto& [to, from] : copies_of(step)) {
        if (may_nest(at, to, from) || spreads_product(at, to, from)) nest(to, from);
      }
    }
    if (prologues_.empty()) return;
    std::vector<PlanStep> steps = std::exchange(plan_.steps, {});
    for (int at = 0; at < std::ssize(steps); ++at) {
      for (auto [each, end] = prologues_.equal_range(at); each != end; ++each)
        plan_.steps.push_back(std::move(each->second));
      plan_.steps.push_back(std::move(steps[at]));
    }
  }

 private:
  struct Life {
    int writer = -1;
    std::vector<int> readers;  // in order
    int last_read_of_parts = -1;
  };

  /// Whether it is all of a buffer that the segment of step `at` computes.
  [[nodiscard]] bool is_movable(int at, const BufferView& from) const {
    const int writer = lives_[from.buffer].writer;
    return plan_.buffers[from.buffer].kind == Kind::temporary && plan_.covers(from) &&
           writer >= 0 && plan_.steps[writer].segment == plan_.steps[at].segment;
  }

  [[nodiscard]] bool may_nest(int at, const BufferView& to, const BufferView& from) const {
    return is_movable(at, from) && same_sizes(to, from) && same_order(to, from);
  }

  /// A batch of products can leave gaps, as where the gradients of each sample are joined in a row.
  bool spreads_product(int at, const BufferView& to, const BufferView& from) {
    if (!is_movable(at, from) || lives_[from.buffer].readers.size() > 1) return false;
    PlanStep& product = plan_.steps[lives_[from.buffer].writer];
    if (product.kind != PlanStep::Kind::kernel || product.prim != Prim::matmul) return false;
    BufferView& out = product.outputs[0];
    if (out.rank != 3 || !from.contiguous || to.rank != 2 || to.sizes[0] != out.sizes[0] ||
        to.strides[1] != 1)
      return false;
    out.strides[0] = to.strides[0];
    classify(out);
    return true;
  }

  void nest(const BufferView& to, const BufferView& from) {
    Buffer& part = plan_.buffers[from.buffer];
    part.kind = Kind::part;
    part.host = to.buffer;
    part.offset = to.offset;
    const Life& life = lives_[from.buffer];
    int& last = lives_[to.buffer].last_read_of_parts;
    last = std::max({last, life.last_read_of_parts, life.readers.back()});
  }

  /// Whether no step but `at` needs the base once `piece` has been written over some of it.
  [[nodiscard]] bool may_write_over(int at, const BufferView& overwritten,
                                    const BufferView& piece) const {
    const Life& base = lives_[overwritten.buffer];
    const int writer = lives_[piece.buffer].writer;
    if (base.writer >= writer || base.last_read_of_parts >= writer) return false;
    const auto is_late = [&](int reader) { return reader > writer && reader != at; };
    if (std::ranges::any_of(base.readers, is_late)) return false;
    // A chain may read the element at hand before it writes that.
    auto reads = std::ranges::count(base.readers, writer);
    for (const PlanStep& member : plan_.steps[writer].chain) {
      if (!plan_.steps[writer].is_fused() || member.prim == Prim::reduce) break;
      reads -= std::ranges::count_if(member.inputs, [&](const BufferView& input) {
        return same_view(input, overwritten) &&
               same_view(member.outputs[0], {piece, member.outputs[0].buffer});
      });
      if (member.outputs[0].buffer == piece.buffer) break;
    }
    return reads == 0;
  }

  void nest_overwrite(int at) {
    PlanStep& step = plan_.steps[at];
    const auto copies = copies_of(step);
    const auto& [whole, base] = copies[0];
    const auto& [target, piece] = copies[1];
    const bool has_parts = lives_[piece.buffer].last_read_of_parts >= 0;  // which are written early
    if (!may_nest(at, target, piece) || has_parts || piece.buffer == base.buffer) return;
    if (plan_.buffers[base.buffer].kind == Kind::constant) {
      // It goes in first, as a part that the step then finds in its place.
      step.inputs[0] = plan_.add(Kind::part, whole);
      plan_.buffers.back().host = whole.buffer;
      prologues_.emplace(lives_[piece.buffer].writer,
                         copy_step(step.inputs[0], base, step.segment));
    } else if (may_nest(at, whole, base) &&
               may_write_over(at, {target, base.buffer, target.offset}, piece)) {
      nest(whole, base);
    } else {
      return;
    }
    nest(target, piece);
  }

  Plan& plan_;
  std::vector<Life> lives_;                 // by buffer
  std::multimap<int, PlanStep> prologues_;  // by the step that they come before
};

}  // namespace

void nest_buffers(Plan& plan) { Nester(plan).run(); }

}  // namespace reel::detail::compiler
