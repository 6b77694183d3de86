// Traces a step out of the sight of other observers, which then see the loop as one op.
#include <reel/detail/checks.h>
#include <reel/detail/flag.h>
#include <reel/detail/subtape.h>
#include <reel/ops.h>

#include <reel/detail/checks.h>
#include <algorithm>
#include <unordered_set>

#include "scan/traced_step.h"
#include "tracer.h"

namespace reel::detail {
namespace {

using Obstacle = TracedStep::Obstacle;

bool are_alike(const Tensor& a, const Tensor& b) {
  return b.defined() && a.dtype() == b.dtype() && a.device() == b.device() &&
         a.shape() == b.shape();
}

class StepTracer final : public Tracer {
 public:
  StepTracer(const Rounds& rounds, Observer* outside) : rounds_(rounds), outside_(outside) {}

  TracedStep trace(const Step& step, const Carried& start) {
    std::optional<Carried> results = run(step, start);
    if (std::ranges::any_of(new_variables_, [](const LeafOwner& each) { return !each.expired(); }))
      obstruct();
    if (results) add_results(start, *results);
    // The graph of a single round that nobody else sees is used for these values alone.
    if (!outside_ && (traced_.obstacle != Obstacle::none || rounds_.length == 1)) {
      traced_.results = std::move(results);
    } else if (traced_.obstacle == Obstacle::none) {
      results.reset();
      traced_.writes.clear();
      reads_.clear();
      if (!let_go()) traced_.obstacle = Obstacle::keeps_tensors;
      traced_.kept = take_held();
    }
    if (!traced_.results && (traced_.obstacle != Obstacle::none || rounds_.length == 0)) {
      for (const auto& [flag, before] : written_flags_) flag->value = before;
    }
    traced_.graph = std::move(graph);
    return std::move(traced_);
  }

 private:
  struct Read {
    Cell cell;
    Tensor value, stand_in;
    size_t place;  // among the inputs
  };

  void obstruct() { traced_.obstacle = Obstacle::rounds_may_differ; }

  /// A carry may come to depend on a Variable in any round.
  Tensor stand_in_for(const Tensor& x, bool is_carry) {
    const Scoped unobserved(modes.observer, nullptr);
    const bool gets_root = is_carry && modes.taping && is_floating(x.dtype()) && !x.requires_grad();
    return add_input(gets_root ? fresh_root(x) : x);
  }

  /// An empty loop is traced on zeros.
  [[nodiscard]] Tensor first_row(const Tensor& rows) const {
    const Scoped unobserved(modes.observer, nullptr);
    if (rounds_.length > 0) return rows[rounds_.reverse ? rounds_.length - 1 : 0];
    return zeros(sub_shape(rows.shape(), 1, rows.ndim()), rows.dtype(), rows.device());
  }

  std::optional<Carried> run(const Step& step, const Carried& start) {
    Carried given;
    own_carry_count_ = start.carries.size();
    for (const Tensor& carry : start.carries) given.carries.push_back(stand_in_for(carry, true));
    for (const Tensor& rows : start.rows)
      given.rows.push_back(stand_in_for(first_row(rows), false));
    std::optional<Carried> results;
    std::exception_ptr error;
    overlay_.emplace();
    try {
      results = step(given);
    } catch (...) {
      error = std::current_exception();
    }
    traced_.writes = overlay_->take_lasting_writes();
    overlay_.reset();
    std::erase_if(traced_.writes, [&](const auto& write) {
      const Read* read = read_of(write.first);
      return read && are_identical({&write.second, 1}, {&read->stand_in, 1});
    });
    if (!error) return results;
    obstruct();
    if (outside_ && rounds_.length > 0) return {};  // the plain loop throws it where they can see
    if (rounds_.length > 0) commit(traced_.writes);
    std::rethrow_exception(error);
  }

  [[nodiscard]] const Read* read_of(const Cell& cell) const {
    const auto found =
        std::ranges::find(reads_, cell.id(), [](const Read& read) { return read.cell.id(); });
    return found == reads_.end() ? nullptr : &*found;
  }

  void add_results(const Carried& start, const Carried& results) {
    const std::vector<std::optional<size_t>> traced_inputs = std::exchange(graph.inputs, {});
    const auto take_input = [&](size_t place, const Tensor& value) {
      graph.inputs.push_back(traced_inputs[place]);
      traced_.inputs.push_back(value);
    };
    const auto add_carry = [&](size_t place, const Tensor& first, const Tensor& next) {
      if (!are_alike(first, next)) obstruct();
      take_input(place, first);
      add_result(next);
    };
    for (size_t k = 0; k < start.carries.size(); ++k)
      add_carry(k, start.carries[k], results.carries[k]);
    std::unordered_set<const Read*> written;
    for (const auto& [cell, value] : traced_.writes) {
      const Read* read = read_of(cell);
      if (!read || value.requires_grad() || !layout_of(read->value).contiguous) {
        obstruct();
        continue;
      }
      add_carry(read->place, read->value, value);
      traced_.written_cells.push_back(cell);
      written.insert(read);
    }
    traced_.carry_count = graph.inputs.size();
    for (size_t k = 0; k < start.rows.size(); ++k)
      take_input(start.carries.size() + k, start.rows[k]);
    for (const Read& read : reads_) {
      if (!written.contains(&read)) take_input(read.place, read.value);
    }
    for (const Tensor& row : results.rows) add_result(row);
    // A Variable that takes gradients cannot be a carry, as those go to it from each round.
    for (size_t k = traced_.carry_count + start.rows.size(); k < graph.inputs.size(); ++k)
      with_outer_entries_.erase(*graph.inputs[k]);
    if (!with_outer_entries_.empty()) obstruct();
  }

  Graph::Use use_of(const Tensor& x, bool is_taped) override {
    const Graph::Use use = Tracer::use_of(x, is_taped);
    if (use.entry && has_computed(x)) with_outer_entries_.insert(use.value);
    return use;
  }

  template <class Kind, class... Parameters>
  void pass_on(void (Kind::*event)(Parameters...), const auto&... arguments) const {
    const Scoped outside(modes.observer, outside_);
    notify(event, arguments...);
  }

  void on_cell_made(const Cell& cell) override {
    new_cells_.insert(cell.id());
    pass_on(&Observer::on_cell_made, cell);
  }

  void on_cell_read(const Cell& cell) override {
    if (!overlay_ || overlay_->covers(cell) || new_cells_.contains(cell.id())) return;
    pass_on(&Observer::on_cell_read, cell);
    const Tensor value = Access::share(Access::array(cell.read()), Access::node(cell.read()));
    if (!value.defined() || value.requires_grad()) return;
    const size_t place = graph.inputs.size();
    overlay_->write(cell, reads_.emplace_back(Read{cell, value, add_input(value), place}).stand_in);
  }

  void on_flag_read(const Flag& flag, bool value) override {
    pass_on(&Observer::on_flag_read, flag, value);
  }
  void on_flag_write(const Flag& flag) override {
    pass_on(&Observer::on_flag_write, flag);
    written_flags_.try_emplace(flag.state(), flag.state()->value);
    if (rounds_.length > 1) obstruct();
  }

  void on_root(const Tensor& root, const Tensor* source) override {
    Tracer::on_root(root, source);
    if (entry_of(root)->kind == Entry::Kind::leaf)
      new_variables_.push_back(entry_of(root)->payload<LeafOwner>());
  }

  // A pass to a carry or to a target outside runs on through the rounds before its own.
  void on_pass(std::span<const Tensor> targets) override {
    Tensors outer_targets;
    for (const Tensor& target : targets) {
      if (taped_input(target).value_or(SIZE_MAX) < own_carry_count_) obstruct();
      if (target.requires_grad() && !taped_input(target) && !has_made(Access::node(target)))
        outer_targets.push_back(target);
    }
    if (targets.empty() || (!outer_targets.empty() && rounds_.length > 1)) obstruct();
    if (!outer_targets.empty())
      pass_on(&TapeObserver::on_pass, std::span<const Tensor>(outer_targets));
  }

  void depend_on_values() {
    if (outside_ || rounds_.length != 1) obstruct();
  }
  void on_host_read(const char* /*op*/, const Tensor& /*value*/) override { depend_on_values(); }
  void on_host_work(const char* /*op*/, const char* /*what*/) override { obstruct(); }
  void on_bad_values(const Call& /*call*/) override {
    rounds_.length == 0 ? absorb() : depend_on_values();
  }
  void on_custom_op(const CustomCall& /*call*/) override { obstruct(); }

  const Rounds& rounds_;
  Observer* outside_;
  TracedStep traced_;
  size_t own_carry_count_ = 0;
  std::unordered_map<std::shared_ptr<Flag::State>, bool>
      written_flags_;               // with their values from before
  std::optional<Overlay> overlay_;  // while the step runs
  std::vector<Read> reads_;
  std::unordered_set<const void*> new_cells_;
  std::unordered_set<size_t> with_outer_entries_;  // values that are no constants
  std::vector<LeafOwner> new_variables_;
};

}  // namespace

TracedStep trace_step(const Rounds& rounds, const Step& step, const Carried& start) {
  static_cast<void>(generator());  // so that it is not taken for a cell that the step makes
  Observer* const outside = modes.observer;
  const Scoped unobserved(modes.observer, nullptr);
  return StepTracer(rounds, outside).trace(step, start);
}

}  // namespace reel::detail
