// A loop on the tape. Its derivatives are loops too.
#include "scan/loop.h"

#include <reel/detail/subtape.h>
#include <reel/detail/thread_state.h>
#include <reel/ops.h>

#include <algorithm>
#include <mutex>

#include "tape_observer.h"
#include "whole_op.h"

namespace reel::detail {
namespace {

constexpr Spreading along_the_tape{.follows_tape = true};

class TapedLoop final : public WholeOp {
 public:
  TapedLoop(std::shared_ptr<const Loop> loop, const Tensors& operands, const Tensors& outputs,
            Marks taped)
      : loop_(std::move(loop)),
        awaits_gradient_(std::move(taped)),
        carry_count_(loop_->course.carry_count),
        result_count_(outputs.size() - carry_count_),
        history_(part_of(outputs, result_count_, carry_count_)) {
    for (const Tensor& operand : operands)
      operands_.push_back(Access::share(Access::array(operand), nullptr));
  }

  [[nodiscard]] std::string name() const override { return loop_->op; }
  [[nodiscard]] Transparency transparency() const override { return Transparency::primitives; }

  // From the last round to the first. It carries the gradients of the carries, and the sums for
  // what the rounds share; a single round has nothing to sum, and gives those as rows.
  Tensors pull_back(Entry& entry, Tensors gradients, const Marks& needed) override {
    const Scoped outside_rules(running_entry, nullptr);
    const Tensors operands = operands_for(entry);
    const Marks live = live_inputs(gradients, needed);
    const size_t first_shared = loop_->first_shared(), row_count = loop_->course.row_count;
    const bool sums = loop_->course.length > 1;
    gradients.resize(result_count_);
    Carried start{Tensors(operands.size()),
                  joined(joined(history_for(operands), part_of(operands, carry_count_, row_count)),
                         part_of(gradients, carry_count_, result_count_ - carry_count_))};
    for (size_t k = 0; k < operands.size(); ++k) {
      if (!live[k] || (k >= carry_count_ && (k < first_shared || !sums))) continue;
      const bool is_given = k < carry_count_ && gradients[k].defined();
      start.carries[k] = is_given ? gradients[k] : zeros_like(operands[k]);
    }
    const auto step = [&](const Carried& at) {
      const Tensors seeds =
          joined(part_of(at.carries, 0, carry_count_), std::span(at.rows).subspan(first_shared));
      const Tensors inputs =
          joined(part_of(at.rows, 0, first_shared), std::span(operands).subspan(first_shared));
      Carried next{at.carries, tape_of_round(inputs, live, &seeds).pull_back(seeds, live, false)};
      for (size_t k = 0; k < operands.size(); ++k) {
        if (!at.carries[k].defined()) continue;
        const Tensor term = std::exchange(next.rows[k], {});
        if (k < carry_count_) next.carries[k] = term.defined() ? term : zeros_like(at.carries[k]);
        if (k >= carry_count_ && term.defined()) next.carries[k] = at.carries[k] + term;
      }
      return next;
    };
    Rounds rounds = loop_->derived_rounds();
    rounds.reverse = !rounds.reverse;
    auto [totals, rows] = run_loop(rounds, step, std::move(start));
    for (size_t k = carry_count_; k < totals.size(); ++k) {
      if (rows[k].defined())
        totals[k] = k < first_shared ? rows[k] : reshape(rows[k], operands[k].shape());
    }
    return totals;
  }

  // Each carry and each row has its tangent beside it.
  Tensors push_forward(Entry& entry, const Tensors& tangents) override {
    const Scoped outside_rules(running_entry, nullptr);
    const Tensors operands = operands_for(entry);
    Marks given;
    for (const Tensor& tangent : tangents) given.push_back(tangent.defined());
    const Marks live = LoopMarks(*loop_, given, along_the_tape).inputs;
    const size_t first_shared = loop_->first_shared(), row_count = loop_->course.row_count;
    Carried start{joined(part_of(operands, 0, carry_count_), part_of(tangents, 0, carry_count_)),
                  joined(part_of(operands, carry_count_, row_count),
                         part_of(tangents, carry_count_, row_count))};
    for (size_t k = 0; k < carry_count_; ++k) {
      if (live[k] && !given[k]) start.carries[carry_count_ + k] = zeros_like(operands[k]);
    }
    const auto step = [&](const Carried& at) {
      const auto inputs_of = [&](size_t half, const Tensors& all) {
        return joined(joined(part_of(at.carries, half * carry_count_, carry_count_),
                             part_of(at.rows, half * row_count, row_count)),
                      std::span(all).subspan(first_shared));
      };
      const InnerTape tape = tape_of_round(inputs_of(0, operands), live, nullptr);
      const Tensors pushed = tape.push_forward(inputs_of(1, tangents));
      Carried next{joined(part_of(tape.outputs, 0, carry_count_), part_of(pushed, 0, carry_count_)),
                   part_of(pushed, carry_count_, result_count_ - carry_count_)};
      for (size_t k = 0; k < carry_count_; ++k) {
        if (!modes.taping) next.carries[k] = next.carries[k].detach();
        if (live[k] && !pushed[k].defined())
          next.carries[carry_count_ + k] = zeros_like(at.carries[k]);
      }
      return next;
    };
    const Carried last = run_loop(loop_->derived_rounds(), step, std::move(start));
    return joined(part_of(last.carries, carry_count_, carry_count_), last.rows);
  }

  // Only the last round can make one output from another.
  Tensor pull_to_output(Entry& entry, Tensors gradients, size_t k) override {
    const int64_t length = loop_->course.length, last = loop_->course.reverse ? 0 : length - 1;
    if (k >= carry_count_ && !hides_outputs()) return {};
    const Scoped outside_rules(running_entry, nullptr);
    Tensors inputs = operands_for(entry);
    std::ranges::copy(history_for(inputs), inputs.begin());
    Marks live;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i < loop_->first_shared()) inputs[i] = inputs[i][last];
      live.push_back(is_floating(inputs[i].dtype()));
    }
    for (size_t i = carry_count_; i < gradients.size(); ++i) {
      if (gradients[i].defined()) gradients[i] = gradients[i][last];
    }
    return tape_of_round(std::move(inputs), live, nullptr).pull_to_output(std::move(gradients), k);
  }

  [[nodiscard]] bool hides_outputs() const override {
    return loop_->op == std::string_view("checkpoint");
  }

  /// In a plain loop, a result that has taken no part in a pass may still have its own.
  bool release() noexcept override {
    const std::lock_guard lock(mutex_);
    return std::ranges::count(awaits_gradient_, true) == 0;
  }

 private:
  /// Those of the body that lie between the needed operands and the given gradients.
  Marks live_inputs(const Tensors& gradients, const Marks& needed) {
    const std::lock_guard lock(mutex_);
    Marks seeded(loop_->body.results.size());
    for (size_t k = 0; k < gradients.size(); ++k) {
      seeded[k] = gradients[k].defined();
      if (seeded[k]) awaits_gradient_[k] = false;
    }
    Marks live = LoopMarks(*loop_, needed, along_the_tape).inputs;
    const Marks reached = inputs_behind(*loop_, std::move(seeded));
    for (size_t k = 0; k < live.size(); ++k) live[k] = live[k] && reached[k];
    return live;
  }

  [[nodiscard]] Tensors operands_for(Entry& entry) const {
    Tensors operands = operands_;
    for (size_t k = 0; modes.taping && k < operands.size(); ++k)
      operands[k] = Access::share(Access::array(operands_[k]), Access::node(entry.inputs()[k]));
    return operands;
  }

  /// A derivative that is itself taped needs the history on the tape.
  [[nodiscard]] Tensors history_for(const Tensors& operands) const {
    if (!modes.taping || carry_count_ == 0) return history_;
    const auto step = [&](const Tensors& inputs) {
      const std::span<const Graph::Result> carries(loop_->body.results.data(), carry_count_);
      return joined(interpret(loop_->body, inputs, carries), part_of(inputs, 0, carry_count_));
    };
    return part_of(loop_->rerun(operands, step), carry_count_, carry_count_);
  }

  /// Runs one round with the `live` inputs as its sources, for the results that have seeds, or all.
  [[nodiscard]] InnerTape tape_of_round(Tensors inputs, const Marks& live,
                                        const Tensors* seeds) const {
    Tensors sources(inputs.size());
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (live[k]) sources[k] = inputs[k] = fresh_root(inputs[k]);
    }
    std::vector<Graph::Result> results(result_count_);
    for (size_t k = 0; k < result_count_; ++k) {
      if (!seeds || (*seeds)[k].defined()) results[k] = loop_->body.results[k];
    }
    return {interpret(loop_->body, inputs, results), std::move(sources)};
  }

  std::shared_ptr<const Loop> loop_;
  Marks awaits_gradient_;  // by output
  std::mutex mutex_;       // of that
  size_t carry_count_, result_count_;
  Tensors history_, operands_;  // off the tape
};

bool has_strides_of(const Layout& a, const Layout& b) {
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.sizes[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace

Tensors Loop::apply(Tensors operands) const {
  for (size_t k = 0; k < first_shared(); ++k) operands[k] = contiguous(operands[k]);
  for (size_t k = first_shared(); k < operands.size(); ++k) {
    if (!has_strides_of(layout_of(operands[k]), body.values[*body.inputs[k]].layout))
      return rerun(operands,
                   [&](const Tensors& inputs) { return interpret(body, inputs, body.results); });
  }
  return conclude(operands, evaluate_scan(shared_from_this(), operands));
}

Tensors Loop::conclude(const Tensors& operands, Tensors outputs) const {
  Marks taped;
  for (const Tensor& operand : operands) taped.push_back(operand.requires_grad());
  Tensor whole;
  if (keeps_history && modes.taping && std::ranges::count(taped, true) > 0) {
    taped = LoopMarks(*this, taped, along_the_tape).outputs;
    whole = tape_whole(std::make_shared<TapedLoop>(shared_from_this(), operands, outputs, taped),
                       operands);
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (taped[k]) project(whole, k, outputs[k]);
    }
  }
  Observer::notify(&TapeObserver::on_scan, ScanCall{shared_from_this(), operands, whole, outputs});
  return outputs;
}

Tensors Loop::rerun(const Tensors& operands,
                    const std::function<Tensors(const Tensors&)>& step) const {
  const size_t carry_count = course.carry_count;
  const auto on_parts = [&](const Carried& at) {
    const Tensors results =
        step(joined(joined(at.carries, at.rows), std::span(operands).subspan(first_shared())));
    return Carried{part_of(results, 0, carry_count),
                   part_of(results, carry_count, results.size() - carry_count)};
  };
  const Carried last = run_loop(
      derived_rounds(), on_parts,
      {part_of(operands, 0, carry_count), part_of(operands, carry_count, course.row_count)});
  return joined(last.carries, last.rows);
}

}  // namespace reel::detail
