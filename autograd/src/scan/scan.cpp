// Runs a step as one op, or else as a plain loop.
#include <reel/detail/checks.h>
#include <reel/ops.h>

#include <algorithm>

#include "scan/traced_step.h"
#include "tracer.h"

namespace reel::detail {
namespace {

using Obstacle = TracedStep::Obstacle;

Tensor as_only_row(const Tensor& row) { return reshape(row, sub_shape({1}, 0, 1, row.shape())); }

/// `first` is the first round's outcome, if that has run.
Carried plain_loop(const Rounds& rounds, const Step& step, const Carried& start,
                   std::optional<Carried> first) {
  Tensors carries = start.carries;
  std::vector<Tensors> rows;
  for (int64_t round = 0; round < rounds.length; ++round) {
    Carried given{std::move(carries), {}};
    for (const Tensor& all : start.rows)
      given.rows.push_back(all[rounds.reverse ? rounds.length - 1 - round : round]);
    Carried next = round == 0 && first ? std::move(*first) : step(given);
    carries = std::move(next.carries);
    rows.resize(next.rows.size());
    for (size_t k = 0; k < rows.size(); ++k) {
      if (round > 0) require_shape(rounds.op, "each y", next.rows[k], rows[k][0].shape());
      rows[k].push_back(std::move(next.rows[k]));
    }
  }
  Carried last{std::move(carries), {}};
  for (Tensors& parts : rows) {
    if (rounds.reverse) std::ranges::reverse(parts);
    last.rows.push_back(parts.size() == 1 ? as_only_row(parts[0]) : stack(parts));
  }
  return last;
}

Carried no_rounds(const TracedStep& traced, const Carried& start) {
  Carried last{start.carries, {}};
  for (size_t k = traced.carry_count; k < traced.graph.results.size(); ++k) {
    const Layout& row = traced.graph.values[traced.graph.results[k].use->value].layout;
    last.rows.push_back(zeros(sub_shape({0}, 0, 1, shape_of(row)), row.dtype, Device{row.device}));
  }
  return last;
}

/// Takes up the traced run as the first round. Its carries were taped whether or not they had to
/// be.
Carried first_round(TracedStep& traced) {
  commit(traced.writes);
  const bool has_source =
      !traced.graph.entries.empty() || std::ranges::any_of(traced.inputs, &Tensor::requires_grad);
  for (Tensors* list : {&traced.results->carries, &traced.results->rows}) {
    for (Tensor& each : *list) {
      const auto is_leaf = [](const Entry* entry) { return entry->kind == Entry::Kind::leaf; };
      if (!has_source && each.requires_grad() &&
          std::ranges::none_of(entries_behind(each), is_leaf))
        each = each.detach();
    }
  }
  return std::move(*traced.results);
}

/// Those of a loop of one round, which has run as it was traced.
Tensors known_outputs(const Loop& loop, const TracedStep& traced) {
  Tensors outputs = traced.results->carries;
  for (const auto& [cell, value] : traced.writes) outputs.push_back(value);
  outputs = joined(std::move(outputs), traced.results->rows);
  if (loop.keeps_history)
    outputs = joined(std::move(outputs), part_of(traced.inputs, 0, traced.carry_count));
  for (size_t k = 0; k < outputs.size(); ++k) {
    outputs[k] = contiguous(outputs[k].detach());
    if (k >= traced.carry_count) outputs[k] = as_only_row(outputs[k]);
  }
  return outputs;
}

Carried run_traced(const Rounds& rounds, TracedStep& traced, const Carried& start) {
  if (traced.graph.results.empty()) return {};
  Tensors operands;
  const std::shared_ptr<const Loop> loop = close_loop(rounds, traced, start.rows.size(), operands);
  const Tensors outputs = traced.results ? loop->conclude(operands, known_outputs(*loop, traced))
                                         : loop->apply(std::move(operands));
  for (size_t k = start.carries.size(); const Cell& cell : traced.written_cells)
    cell.write(outputs[k++]);
  return {part_of(outputs, 0, start.carries.size()),
          part_of(outputs, traced.carry_count, traced.graph.results.size() - traced.carry_count)};
}

bool is_best_plain(const Rounds& rounds) {
  if (rounds.length == 0) return false;
  // A vmap must see that a derived loop only repeats its draws.
  if (rounds.origin && modes.observer) return false;
  const bool is_checked = modes.widening || !Observer::are_all<Tracer>();  // op by op
  return is_checked || (rounds.length == 1 && !modes.taping);
}

Carried run_on_defined(const Rounds& rounds, const Step& step, Carried start) {
  if (is_best_plain(rounds)) return plain_loop(rounds, step, start, {});
  for (Tensor& carry : start.carries) carry = contiguous(carry);
  for (Tensor& rows : start.rows) rows = contiguous(rows);
  // What the step makes once and keeps, its second run captures. What it keeps on each run, the
  // plain loop replaces, unless it collects them.
  Tensors kept;
  for (int attempt = 0; attempt < 2; ++attempt) {
    TracedStep traced = trace_step(rounds, step, start);
    if (rounds.length == 0) return no_rounds(traced, start);
    if (traced.obstacle == Obstacle::rounds_may_differ)
      return plain_loop(rounds, step, start,
                        traced.results ? std::optional(first_round(traced)) : std::nullopt);
    if (traced.obstacle == Obstacle::keeps_tensors) {
      kept = std::move(traced.kept);
      continue;
    }
    try {
      return run_traced(rounds, traced, start);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      if (rounds.origin) throw;
      break;  // the plain loop meets the same error, after the effects of the rounds before it
    }
  }
  Carried last = plain_loop(rounds, step, start, {});
  if (!are_all_dropped(std::move(kept)))
    fail(rounds.op,
         "the function is recorded once, and cannot collect tensors that it computes; return them");
  return last;
}

Marks which_defined(const Tensors& list) {
  Marks marks;
  for (const Tensor& each : list) marks.push_back(each.defined());
  return marks;
}

Tensors only_defined(Tensors list) {
  std::erase_if(list, [](const Tensor& each) { return !each.defined(); });
  return list;
}

Tensors with_gaps(const Tensors& defined, const Marks& marks) {
  Tensors list;
  for (size_t k = 0; const bool is_defined : marks)
    list.push_back(is_defined ? defined[k++] : Tensor());
  return list;
}

}  // namespace

Carried run_loop(const Rounds& rounds, const Step& step, Carried start) {
  const Marks carries = which_defined(start.carries), xs = which_defined(start.rows);
  std::optional<Marks> ys;
  const auto on_defined = [&](const Carried& given) {
    Carried next = step({with_gaps(given.carries, carries), with_gaps(given.rows, xs)});
    if (which_defined(next.carries) != carries)
      fail(rounds.op,
           "the step must return a carry with as many defined tensors as the start has, in the "
           "same places");
    if (ys && which_defined(next.rows) != *ys)
      fail(rounds.op, "the step must return the same number of defined tensors as y in each round");
    ys = which_defined(next.rows);
    return Carried{only_defined(std::move(next.carries)), only_defined(std::move(next.rows))};
  };
  const Carried last =
      run_on_defined(rounds, on_defined,
                     {only_defined(std::move(start.carries)), only_defined(std::move(start.rows))});
  return {with_gaps(last.carries, carries), with_gaps(last.rows, *ys)};
}

Carried call_scan(const Step& step, Carried start, ScanOptions options) {
  std::optional<int64_t> length;
  for (const Tensor& rows : start.rows) {
    if (!rows.defined()) continue;
    if (rows.is_scalar())
      fail("scan", "a rank-0 tensor has no rows; capture what all rounds share");
    if (length && *length != rows.size(0))
      fail("scan", "the tensors of xs have ", *length, " and ", rows.size(0), " rows");
    length = rows.size(0);
  }
  if (!length) fail("scan", "needs a tensor in xs; for n rounds with no input, pass arange(n)");
  return run_loop({"scan", *length, options.reverse}, step, std::move(start));
}

void call_recomputed(const std::function<void(FlatResults&)>& f, FlatResults& results) {
  if (!modes.taping) return f(results);
  const auto step = [&](const Carried& /*nothing*/) {
    FlatResults traced;
    f(traced);
    results.lengths = traced.lengths;
    return Carried{{}, {traced.tensors.begin(), traced.tensors.end()}};
  };
  for (const Tensor& row : run_loop({"checkpoint", 1}, step, {}).rows)
    results.tensors.push_back(row.defined() ? reshape(row, sub_shape(row.shape(), 1, row.ndim()))
                                            : row);
}

}  // namespace reel::detail
