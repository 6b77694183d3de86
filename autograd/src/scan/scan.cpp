// Runs a step as one op, or else as a plain loop.
//
// `scan(step, h, xs)` traces the step on the first row, and runs that graph for all rows. If the
// step does something that a graph would miss, such as `item()`, it is called once for each row.
#include <reel/internal/checks.h>
#include <reel/ops.h>

#include <algorithm>

#include "scan/traced_step.h"
#include "trace/tracer.h"

namespace reel::detail {
namespace {

Tensor as_only_row(const Tensor& row) { return reshape(row, sub_shape({1}, 0, 1, row.shape())); }

/// `first` is the first iteration's outcome, if that has run.
Carried plain_loop(const LoopSpec& spec, const Step& step, const Carried& start,
                   std::optional<Carried> first) {
  Tensors carries = start.carries;
  std::vector<Tensors> rows;
  const int64_t length = spec.count.defined() ? spec.count.item<int64_t>() : spec.length;
  const bool tests = spec.end == ScanShape::End::condition;
  for (int64_t iteration = 0;
       tests ? static_cast<bool>(carries[goes_on_carry]) : iteration < length; ++iteration) {
    Carried given{std::move(carries), {}};
    for (const Tensor& all : start.rows)
      given.rows.push_back(all[spec.reverse ? length - 1 - iteration : iteration]);
    Carried next = iteration == 0 && first ? std::move(*first) : step(given);
    carries = std::move(next.carries);
    rows.resize(next.rows.size());
    for (size_t k = 0; k < rows.size(); ++k) {
      if (iteration > 0) require_shape(spec.op(), "each y", next.rows[k], rows[k][0].shape());
      rows[k].push_back(std::move(next.rows[k]));
    }
  }
  Carried last{std::move(carries), {}};
  for (Tensors& parts : rows) {
    if (spec.reverse) std::ranges::reverse(parts);
    last.rows.push_back(parts.size() == 1 ? as_only_row(parts[0]) : stack(parts));
  }
  return last;
}

Carried no_iterations(const TracedStep& traced, const Carried& start) {
  Carried last{start.carries, {}};
  for (size_t k = traced.carry_count; k < traced.graph.results.size(); ++k) {
    const Layout& row = *traced.graph.values[traced.graph.results[k].use->value].layout;
    last.rows.push_back(zeros(sub_shape({0}, 0, 1, shape_of(row)), row.dtype, Device{row.device}));
  }
  return last;
}

/// Takes up the traced run as the first iteration. Its carries were taped whether or not they had
/// to be.
Carried first_iteration(TracedStep& traced) {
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

/// Those of a loop of one iteration, which has run as it was traced.
Tensors known_outputs(const Loop& loop, const TracedStep& traced) {
  Tensors outputs = traced.results->carries;
  for (const auto& [cell, value] : traced.writes) outputs.push_back(value);
  outputs = joined(std::move(outputs), traced.results->rows);
  if (loop.is_differentiable)
    outputs = joined(std::move(outputs), part_of(traced.inputs, 0, traced.carry_count));
  for (size_t k = 0; k < outputs.size(); ++k) {
    outputs[k] = contiguous(outputs[k].detach());
    if (k >= traced.carry_count) outputs[k] = as_only_row(outputs[k]);
  }
  return outputs;
}

Carried run_traced(const LoopSpec& spec, TracedStep& traced, const Carried& start) {
  if (traced.graph.results.empty()) return {};
  const size_t row_count = traced.graph.results.size() - traced.carry_count;
  Tensors operands;
  const std::shared_ptr<const Loop> loop = close_loop(spec, traced, start.rows.size(), operands);
  const Tensors outputs = traced.results ? loop->conclude(operands, known_outputs(*loop, traced))
                                         : loop->apply(std::move(operands));
  for (size_t k = start.carries.size(); const Cell& cell : traced.written_cells)
    cell.write(outputs[k++]);
  return {part_of(outputs, 0, start.carries.size()),
          part_of(outputs, traced.carry_count, row_count)};
}

/// Runs the graph of a traced step on the carries and rows of one iteration.
Carried run_iteration(const TracedStep& traced, const Carried& given) {
  Tensors inputs = given.carries;
  for (const Cell& cell : traced.written_cells) inputs.push_back(cell.get());
  inputs = joined(std::move(inputs), given.rows);
  for (const Cell& cell : traced.read_cells) inputs.push_back(cell.get());
  const Tensors results = interpret(traced.graph, inputs, traced.graph.results);
  for (size_t k = given.carries.size(); const Cell& cell : traced.written_cells)
    cell.write(results[k++]);
  return {part_of(results, 0, given.carries.size()),
          part_of(results, traced.carry_count, results.size() - traced.carry_count)};
}

/// A user's step may change a C++ value, as in `t += dt`, so it is traced a second time. If that
/// gives another graph, the two graphs are the first two iterations of a plain loop, whose result
/// this returns.
std::optional<Carried> run_if_step_changes(const LoopSpec& spec, const Step& step,
                                           const Carried& start, const TracedStep& first) {
  if (spec.is_repeatable || spec.length < 2) return {};
  const TracedStep second = trace_step(spec, step, start);
  if (second.obstacle) {
    fail(spec.op(), "the step cannot be recorded in its second iteration, because ",
         second.obstacle->text(), "; write it as a plain loop");
  }
  const auto same_cells = [](const auto& a, const auto& b) {
    return std::ranges::equal(a, b, {}, &Cell::id, &Cell::id);
  };
  if (same_cells(first.written_cells, second.written_cells) &&
      same_cells(first.read_cells, second.read_cells) && are_same(first.graph, second.graph) &&
      std::ranges::all_of(first.repeats, [](const auto& is_repeatable) { return is_repeatable(); }))
    return {};
  int64_t iteration = 0;
  const auto go_on = [&](const Carried& given) {
    return ++iteration > 2 ? step(given) : run_iteration(iteration == 1 ? first : second, given);
  };
  return plain_loop(spec, go_on, start, {});
}

bool is_best_plain(const LoopSpec& spec) {
  if (spec.length == 0) return false;
  // A vmap must see that a derived loop only repeats its draws.
  if (spec.origin && is_observed()) return false;
  const bool is_checked = modes.widening || !Observer::are_all<Tracer>();  // op by op
  return is_checked || (spec.length == 1 && !modes.taping);
}

Carried run_on_defined(const LoopSpec& spec, const Step& step, Carried start) {
  if (is_best_plain(spec) || (!is_observed() && is_over(spec, start)))
    return plain_loop(spec, step, start, {});
  for (Tensor& carry : start.carries) carry = contiguous(carry);
  for (Tensor& rows : start.rows) rows = contiguous(rows);
  // What the step makes once and keeps, its second run captures. What it keeps on each run, the
  // plain loop replaces, unless it collects them.
  Tensors kept;
  for (int attempt = 0; attempt < 2; ++attempt) {
    TracedStep traced = trace_step(spec, step, start);
    if (spec.length == 0) return no_iterations(traced, start);
    if (traced.keeps_tensors()) {
      kept = std::move(traced.kept);
      continue;
    }
    if (traced.obstacle)
      return plain_loop(spec, step, start,
                        traced.results ? std::optional(first_iteration(traced)) : std::nullopt);
    if (std::optional<Carried> last = run_if_step_changes(spec, step, start, traced))
      return std::move(*last);
    try {
      return run_traced(spec, traced, start);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      if (spec.origin) throw;
      break;  // the plain loop meets the same error, after the effects of the iterations before it
    }
  }
  Carried last = plain_loop(spec, step, start, {});
  if (!are_all_dropped(std::move(kept)))
    fail(spec.op(),
         "the function is recorded once, and cannot collect tensors that it computes; return them");
  return last;
}

}  // namespace

Carried run_loop(const LoopSpec& spec, const Step& step, Carried start) {
  const Dependence carries = which_defined(start.carries), xs = which_defined(start.rows);
  std::optional<Dependence> ys;
  const auto on_defined = [&](const Carried& given) {
    Carried next = step({with_gaps(given.carries, carries), with_gaps(given.rows, xs)});
    if (which_defined(next.carries) != carries)
      fail(spec.op(),
           "the step must return a carry with as many defined tensors as the start has, in the "
           "same places");
    if (ys && which_defined(next.rows) != *ys)
      fail(spec.op(), "the step must return the same number of defined tensors as y in each round");
    ys = which_defined(next.rows);
    return Carried{only_defined(std::move(next.carries)), only_defined(std::move(next.rows))};
  };
  const Carried last =
      run_on_defined(spec, on_defined,
                     {only_defined(std::move(start.carries)), only_defined(std::move(start.rows))});
  return {with_gaps(last.carries, carries), with_gaps(last.rows, ys.value_or(Dependence()))};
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
  return run_loop({LoopSpec::Kind::scan, *length, options.reverse}, step, std::move(start));
}

void call_recomputed(const std::function<void(FlatResults&)>& f, const Tensors& arguments,
                     FlatResults& results) {
  if (!modes.taping) return f(results);
  Tensors unchanged;  // by result
  const auto step = [&](const Carried& /*nothing*/) {
    FlatResults traced;
    f(traced);
    results.lengths = traced.lengths;
    unchanged.assign(traced.tensors.size(), {});
    for (size_t k = 0; k < unchanged.size(); ++k) {
      Tensor& result = traced.tensors[k];
      const auto same = std::ranges::find_if(arguments, [&](const Tensor& argument) {
        return Access::array(argument) == Access::array(result) &&
               Access::node(argument) == Access::node(result);
      });
      if (same != arguments.end()) unchanged[k] = *same, result = {};
    }
    return Carried{{}, {traced.tensors.begin(), traced.tensors.end()}};
  };
  for (size_t k = 0; const Tensor& row : run_loop({LoopSpec::Kind::checkpoint, 1}, step, {}).rows) {
    results.tensors.push_back(row.defined() ? reshape(row, sub_shape(row.shape(), 1, row.ndim()))
                                            : unchanged[k]);
    ++k;
  }
}

}  // namespace reel::detail
