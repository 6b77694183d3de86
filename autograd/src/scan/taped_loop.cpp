// A loop on the tape. Its derivatives are loops too.
#include <reel/detail/thread_state.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include <algorithm>
#include <mutex>

#include "rules/batching.h"
#include "scan/loop.h"
#include "tape/compound_op.h"

namespace reel::detail {
namespace {

/// The gathers of a body from a shared table that has no other taped use. Summed iteration by
/// iteration, the table's gradient would cost each iteration the table's size. So each iteration
/// gives the gradients of its gathers as rows, and they are scattered once, after the loop.
struct Lookups {
  struct Lookup {
    size_t table;  // among the operands
    const Graph::Op* gather;
  };

  Lookups(const Loop& loop, const Dependence& live) : is_table(live.size()) {
    constexpr int64_t least_gain = 8;
    const Graph& body = loop.body;
    const bool has_full_rows = loop.shape.length > 1 && loop.shape.end == ScanShape::End::length;
    for (size_t k = loop.first_shared(); k < live.size() && has_full_rows; ++k) {
      if (!live[k] || !body.inputs[k]) continue;
      const auto is_own = [&](const Graph::Use& use) {
        return use.is_taped && use.value == *body.inputs[k];
      };
      const size_t first = all.size();
      bool has_other_use = std::ranges::any_of(body.results, [&](const Graph::Result& result) {
        return result.use && is_own(*result.use);
      });
      for (const Graph::Op& op : body.ops) {
        if (std::ranges::none_of(op.inputs, is_own)) continue;
        const Layout& picked = *body.values[op.outputs[0]].layout;
        has_other_use |= op.prim != Prim::gather || picked.rank == max_rank ||
                         least_gain * picked.numel > body.values[*body.inputs[k]].layout->numel;
        all.push_back({k, &op});
      }
      if (has_other_use) all.resize(first);
      is_table[k] = all.size() > first;
    }
  }

  /// Adds to the gradient of the table, from the rows of one gather's gradients and indices.
  static Tensor scattered(const Lookup& lookup, Tensor total, const Tensor& gradients,
                          const Tensor& indices) {
    const auto& attrs = lookup.gather->attributes.as<IndexAttrs>();
    const auto in_one_line = [&](const Tensor& rows) {
      return flatten(with_axis_moved(rows, 0, attrs.axis), attrs.axis, attrs.axis + 1);
    };
    return apply(Prim::scatter_add, attrs, std::move(total), in_one_line(indices),
                 in_one_line(gradients));
  }

  std::vector<Lookup> all;
  Dependence is_table;  // by operand
};

class TapedLoop final : public CompoundOp {
 public:
  /// The history of a `while_loop` is just its count.
  TapedLoop(std::shared_ptr<const Loop> loop, const Tensors& operands, Tensors history,
            Dependence taped)
      : loop_(std::move(loop)),
        awaits_gradient_(std::move(taped)),
        carry_count_(loop_->shape.carry_count),
        result_count_(loop_->body.results.size() - loop_->history_count),
        history_(std::move(history)),
        operands_(detached(operands)) {}

  [[nodiscard]] std::string name() const override { return loop_->name(); }
  [[nodiscard]] Transparency transparency() const override { return Transparency::primitives; }

  // From the last iteration to the first. It carries the gradients of the carries, and the sums for
  // what the iterations share; a single iteration has nothing to sum, and gives those as rows.
  Tensors pull_back(Entry& entry, Tensors gradients, const Dependence& needed) override {
    const Scoped outside_rules(running_entry, nullptr);
    const Tensors operands = linked_to_inputs(operands_, entry);
    const Dependence live = live_inputs(gradients, needed);
    if (loop_->is_while()) return pull_back_while(loop_, operands, history_[0], gradients, live);
    const size_t first_shared = loop_->first_shared(), row_count = loop_->shape.row_count;
    const bool sums = loop_->shape.length > 1;
    const Lookups lookups(*loop_, live);
    gradients.resize(result_count_);
    Carried start{Tensors(operands.size()),
                  joined(joined(history_for(operands), part_of(operands, carry_count_, row_count)),
                         part_of(gradients, carry_count_, result_count_ - carry_count_))};
    const size_t first_saved = start.rows.size();
    start.rows = joined(std::move(start.rows), rest_of(history_, carry_count_));
    for (size_t k = 0; k < operands.size(); ++k) {
      if (!live[k] || lookups.is_table[k] || (k >= carry_count_ && (k < first_shared || !sums)))
        continue;
      const bool is_given = k < carry_count_ && gradients[k].defined();
      start.carries[k] = is_given ? gradients[k] : zeros_like(operands[k]);
    }
    const auto step = [&](const Carried& at) {
      const Tensors seeds = joined(part_of(at.carries, 0, carry_count_),
                                   part_of(at.rows, first_shared, first_saved - first_shared));
      const Tensors inputs =
          joined(part_of(at.rows, 0, first_shared), std::span(operands).subspan(first_shared));
      Carried next{at.carries, pull_back_iteration({inputs, rest_of(at.rows, first_saved)}, live,
                                                   seeds, lookups)};
      for (size_t k = 0; k < operands.size(); ++k) {
        if (!at.carries[k].defined()) continue;
        const Tensor term = std::exchange(next.rows[k], {});
        if (k < carry_count_) next.carries[k] = term.defined() ? term : zeros_like(at.carries[k]);
        if (k >= carry_count_ && term.defined()) next.carries[k] = at.carries[k] + term;
      }
      return next;
    };
    LoopSpec spec = loop_->derived_spec(operands);
    spec.reverse = !spec.reverse;
    auto [totals, rows] = run_loop(spec, step, std::move(start));
    for (size_t k = carry_count_; k < totals.size(); ++k) {
      if (rows[k].defined())
        totals[k] = k < first_shared ? rows[k] : reshape(rows[k], operands[k].shape());
    }
    for (size_t i = 0; i < lookups.all.size(); ++i) {
      const Tensor& picked = rows[operands.size() + i];
      if (!picked.defined()) continue;
      Tensor& total = totals[lookups.all[i].table];
      total = Lookups::scattered(
          lookups.all[i],
          total.defined() ? std::move(total) : zeros_like(operands[lookups.all[i].table]), picked,
          rows[operands.size() + lookups.all.size() + i]);
    }
    return totals;
  }

  // Each carry and each row has its tangent beside it.
  Tensors push_forward(Entry& entry, const Tensors& tangents) override {
    const Scoped outside_rules(running_entry, nullptr);
    const Tensors operands = linked_to_inputs(operands_, entry);
    Dependence given;
    for (const Tensor& tangent : tangents) given.push_back(tangent.defined());
    const Dependence live = LoopDependence(*loop_, given, along_the_tape).inputs;
    const size_t first_shared = loop_->first_shared(), row_count = loop_->shape.row_count;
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
      const InnerTape tape = tape_of_iteration({inputs_of(0, operands)}, live, nullptr);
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
    const Carried last = run_loop(loop_->derived_spec(operands), step, std::move(start));
    return joined(part_of(last.carries, carry_count_, carry_count_), last.rows);
  }

  // Only the last iteration can make one output from another.
  Tensor pull_to_output(Entry& entry, Tensors gradients, size_t k) override {
    const int64_t length = loop_->shape.length, last = loop_->shape.reverse ? 0 : length - 1;
    if (k >= carry_count_ && !hides_outputs()) return {};
    const Scoped outside_rules(running_entry, nullptr);
    Tensors inputs = linked_to_inputs(operands_, entry);
    if (loop_->is_while()) return pull_to_last_carry(inputs, gradients, k);
    std::ranges::copy(history_for(inputs), inputs.begin());
    Dependence live;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i < loop_->first_shared()) inputs[i] = inputs[i][last];
      live.push_back(is_floating(inputs[i].dtype()));
    }
    for (size_t i = carry_count_; i < gradients.size(); ++i) {
      if (gradients[i].defined()) gradients[i] = gradients[i][last];
    }
    return tape_of_iteration({std::move(inputs)}, live, nullptr)
        .pull_to_output(std::move(gradients), k);
  }

  // A loop that is short enough is unrolled, so that each of its ops shows what it depends on.
  std::optional<InnerTape> opened(Entry& entry) override {
    constexpr int64_t most_ops = 50'000;
    const int64_t length = loop_->is_while() ? history_[0].item<int64_t>() : loop_->shape.length;
    if (length * static_cast<int64_t>(loop_->op_count) > most_ops) return {};
    const Scoped outside_rules(running_entry, nullptr);
    const Scoped taping(modes.taping, true);
    InnerTape tape{{}, operands_};
    for (size_t k = 0; k < operands_.size(); ++k) {
      if (entry.inputs()[k].requires_grad()) tape.sources[k] = fresh_root(operands_[k]);
    }
    Tensors inputs = tape.sources;
    std::vector<Tensors> rows(result_count_ - carry_count_, Tensors(length));
    for (int64_t step = 0; step < length; ++step) {
      const int64_t at = loop_->shape.reverse ? length - 1 - step : step;
      for (size_t k = carry_count_; k < loop_->first_shared(); ++k) inputs[k] = tape.sources[k][at];
      const Tensors results = interpret(loop_->body, inputs, loop_->body.results);
      std::copy_n(results.begin(), carry_count_, inputs.begin());
      for (size_t k = 0; k < rows.size(); ++k) rows[k][at] = results[carry_count_ + k];
    }
    tape.outputs = part_of(inputs, 0, carry_count_);
    for (const Tensors& each : rows) tape.outputs.push_back(stack(each));
    return tape;
  }

  [[nodiscard]] bool hides_outputs() const override {
    return loop_->kind == LoopSpec::Kind::checkpoint;
  }

  /// In a plain loop, a result that has taken no part in a pass may still have its own.
  bool release() noexcept override {
    const std::lock_guard lock(mutex_);
    return std::ranges::count(awaits_gradient_, true) == 0;
  }

 private:
  /// The inputs of the body, and the rest of the iteration's history if that is known.
  struct Iteration {
    Tensors inputs, saved = {};
  };

  /// Nobody knows which iteration of a `while_loop` is the last, so each one takes that pass.
  [[nodiscard]] Tensor pull_to_last_carry(const Tensors& operands, const Tensors& gradients,
                                          size_t k) const {
    Dependence live;
    for (const Tensor& operand : operands) live.push_back(is_floating(operand.dtype()));
    const auto step = [&](const Carried& at) {
      const InnerTape tape = tape_of_iteration(
          {joined(part_of(at.carries, 0, carry_count_), rest_of(operands, carry_count_))}, live,
          nullptr);
      const Tensor term = tape.pull_to_output(gradients, k);
      return Carried{joined(modes.taping ? tape.outputs : detached(tape.outputs),
                            Tensors{term.defined() ? term : at.carries.back()}),
                     {}};
    };
    const Tensors start =
        joined(part_of(operands, 0, carry_count_), Tensors{zeros_like(operands[k])});
    return run_loop(loop_->derived_spec(operands), step, {start, {}}).carries.back();
  }

  /// Those of the body that lie between the needed operands and the given gradients.
  Dependence live_inputs(const Tensors& gradients, const Dependence& needed) {
    const std::lock_guard lock(mutex_);
    Dependence seeded(loop_->body.results.size());
    for (size_t k = 0; k < gradients.size(); ++k) {
      seeded[k] = gradients[k].defined();
      if (seeded[k]) awaits_gradient_[k] = false;
    }
    Dependence live = LoopDependence(*loop_, needed, along_the_tape).inputs;
    const Dependence reached = loop_->operands_behind(std::move(seeded), live.size());
    for (size_t k = 0; k < live.size(); ++k) live[k] = live[k] && reached[k];
    return live;
  }

  /// A derivative that is itself taped needs the history on the tape.
  [[nodiscard]] Tensors history_for(const Tensors& operands) const {
    if (!modes.taping || carry_count_ == 0) return part_of(history_, 0, carry_count_);
    const auto step = [&](const Tensors& inputs) {
      const std::span<const Graph::Result> carries(loop_->body.results.data(), carry_count_);
      return joined(interpret(loop_->body, inputs, carries), part_of(inputs, 0, carry_count_));
    };
    return part_of(loop_->rerun(operands, step), carry_count_, carry_count_);
  }

  /// The gradients of one iteration's inputs; then those of its lookups, and then their indices.
  [[nodiscard]] Tensors pull_back_iteration(Iteration at, Dependence live, const Tensors& seeds,
                                            const Lookups& lookups) const {
    const size_t count = lookups.all.size();
    std::vector<Graph::Result> more;
    more.reserve(2 * count);
    for (const auto& lookup : lookups.all)
      more.push_back({Graph::Use{lookup.gather->outputs[0], true}});
    for (const auto& lookup : lookups.all) more.push_back({lookup.gather->inputs[1]});
    InnerTape tape = tape_of_iteration(std::move(at), live, &seeds, more);
    const Tensors indices = part_of(tape.outputs, result_count_ + count, count);
    tape.sources = joined(std::move(tape.sources), part_of(tape.outputs, result_count_, count));
    tape.outputs.resize(result_count_);
    for (const auto& lookup : lookups.all) live[lookup.table] = false;
    live.resize(live.size() + count, true);
    return joined(tape.pull_back(seeds, live, false), indices);
  }

  /// Runs one iteration with the `live` inputs as its sources, for the results that have seeds, or
  /// all, and then for `more`.
  [[nodiscard]] InnerTape tape_of_iteration(Iteration at, const Dependence& live,
                                            const Tensors* seeds,
                                            std::span<const Graph::Result> more = {}) const {
    Tensors& inputs = at.inputs;
    Tensors sources(inputs.size());
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (live[k]) sources[k] = inputs[k] = fresh_root(inputs[k]);
    }
    std::vector<Graph::Result> results(result_count_);
    for (size_t k = 0; k < result_count_; ++k) {
      if (!seeds || (*seeds)[k].defined()) results[k] = loop_->body.results[k];
    }
    results.insert(results.end(), more.begin(), more.end());
    const auto saved_for = [&](const Graph::Op& op) {
      const auto found = std::ranges::find(loop_->saved_ops, &op - loop_->body.ops.data());
      return found == loop_->saved_ops.end() || at.saved.empty()
                 ? Tensor()
                 : at.saved[found - loop_->saved_ops.begin()];
    };
    // The op still makes its tape entry. Nobody reads its output, so the loop's body drops it.
    const auto run_op = [&, is_taped = modes.taping](const Graph::Op& op, Tensors& operands) {
      Outputs outputs = apply_op(op, operands);
      const Tensor saved = is_taped ? Tensor() : saved_for(op);
      if (!saved.defined()) return outputs;
      Entry* const entry = entry_of(outputs[0]);
      if (entry && entry->output_count > 0) entry->outputs()[0] = saved;
      outputs[0] = Access::share(Access::array(saved), entry);
      return outputs;
    };
    const auto run_callee = [&](const Graph::Op& op, Tensors& operands) {
      const Loop* const inner = while_loop_of(op);
      return inner ? inner->apply_with_count(std::move(operands), saved_for(op))
                   : apply_callee(op, operands);
    };
    return {interpret(loop_->body, inputs, results, run_op, run_callee), std::move(sources)};
  }

  std::shared_ptr<const Loop> loop_;
  Dependence awaits_gradient_;  // by output
  std::mutex mutex_;            // of that
  size_t carry_count_, result_count_;
  Tensors history_, operands_;  // off the tape
};

}  // namespace

std::shared_ptr<CompoundOp> taped_loop(std::shared_ptr<const Loop> loop, const Tensors& operands,
                                       Tensors history, Dependence taped) {
  return std::make_shared<TapedLoop>(std::move(loop), operands, std::move(history),
                                     std::move(taped));
}

}  // namespace reel::detail
