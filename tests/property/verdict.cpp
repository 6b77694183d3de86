#include "verdict.h"

#include <algorithm>
#include <optional>

#include <reel/internal/transaction.h>
#include "rounding.h"
#include "text.h"
#include "transforms.h"

namespace reel::property {

namespace {

std::vector<Values> values_of_all(const Tensors& list) { return {list.begin(), list.end()}; }

struct Outcome {
  Tensors results;
  std::vector<Values> all;  // the results, the Variables and the generator
  std::string error;
};

Tensors arguments_of(const Case& c, const Store& store, int round, bool is_laid_out) {
  std::vector<int64_t> outer;
  for (const Layer& layer : c.layers) {
    if (layer.transform == mapped || layer.transform == scanned)
      outer.insert(outer.begin(), layer.size);
  }
  if (c.resizes && !outer.empty() && round > 0) outer[0] = round == 1 ? 1 : 2 * outer[0] + round;
  Tensors list, others;
  for (const auto& [k, cell] : store.cells) others.push_back(cell.detach());
  for (const auto& [k, x] : store.constants) others.push_back(x);
  for (const Step& step : c.steps) {
    if (!step.is_live || step.role != argument) continue;
    Tensor x = leaf_values(step, outer, round, is_laid_out, c.bad_index && round == 2);
    const auto same = std::ranges::find_if(
        others, [&](const Tensor& y) { return y.shape() == x.shape() && y.dtype() == x.dtype(); });
    if (round % 2 == c.aliases && is_floating(x.dtype()) && same != others.end()) x = *same;
    list.push_back(others.emplace_back(x));
  }
  return list;
}

Outcome outcome_of(const Case& c, const Lists& f, Store& store, const Tensors& xs, int round) {
  Outcome outcome;
  manual_seed(static_cast<uint64_t>(round));
  try {
    std::optional<NoGrad> no_grad;
    if (c.no_grad) no_grad.emplace();
    outcome.results = f(xs);
  } catch (const Error& error) {
    outcome.error = error.what();
  }
  outcome.all = values_of_all(outcome.results);
  for (Tensor& each : outcome.results) each = each.detach();
  for (const auto& [k, cell] : store.cells) outcome.all.emplace_back(cell.detach());
  outcome.all.emplace_back(rng_state());
  return outcome;
}

/// Whether the manual says that this is refused.
bool is_documented(const std::string& error) {
  for (const char* words :
       {"ONNX cannot express", "at most 8", "runs on into the tape of an argument",
        "with the size of a dynamic axis", "along a dynamic axis", "too many paths",
        "has no form in C", "needs new memory"}) {
    if (error.find(words) != std::string::npos) return true;
  }
  return false;
}

/// Writes to a weight between two calls, in one of three ways, or leaves it.
void change(const Variable& cell, const Step& step, int way, int round) {
  if (way == 0) cell.assign(leaf_values(step, {}, round, true));
  if (way == 1) cell *= -0.75;
  if (way == 2 && cell.ndim() > 0) cell.set({0}, 0.625);
}

/// Tensors that no later call may change.
class Witnesses {
 public:
  void add(const Tensors& more) {
    tensors_.insert(tensors_.end(), more.begin(), more.end());
    for (const Tensor& x : more) values_.emplace_back(x);
  }
  [[nodiscard]] bool are_unchanged() const { return values_of_all(tensors_) == values_; }

 private:
  Tensors tensors_;
  std::vector<Values> values_;
};

/// For a call that throws on one side alone.
std::string verdict_on_error(const Case& c, const Outcome& got, const Outcome& wanted,
                             const std::string& when) {
  if (is_documented(got.error) ||
      (c.is_dynamic && !c.resizes && got.error.starts_with("onnx::save")))
    return skipped;
  return (got.error.empty() ? "no error, where eager has: " + wanted.error
                            : "error: " + got.error) +
         when;
}

}  // namespace

std::string verdict_of(const Case& c) {
  set_num_threads(c.threads);
  Store tested(c, true), eager(c, false);
  const Lists f = function_of(c, tested, false), g = function_of(c, eager, true);
  const bool is_exported = !c.layers.empty() && c.layers.back().transform >= exported;
  const bool has_f32 = (is_exported && c.layers.back().transform == in_realtime) ||
                       std::ranges::any_of(c.steps, [](const Step& step) {
                         return step.is_live && step.dtype == f32 && step.role != computed;
                       });
  Witnesses kept;
  for (int round = 0; round < c.rounds; ++round) {
    std::map<int, Tensor> before;
    for (const auto& [k, cell] : tested.cells) {
      if (c.steps[k].role == weight && round > 1 && !is_exported && !cell.empty())
        change(cell, c.steps[k], (k + round) % 4, round);
      before[k] =
          gather(flatten(cell.detach()), 0, arange(cell.numel()));  // a copy that shares nothing
      if (c.snapshots && round % 2 == 1) kept.add({cell.detach()});
    }
    const auto run_eager = [&](double ulps, int trial) {
      for (const auto& [k, cell] : eager.cells) cell.assign(reshape(before[k], cell.shape()));
      eager.ulps = ulps;
      eager.noise = {static_cast<uint64_t>(trial) * 7919};
      return outcome_of(c, g, eager, arguments_of(c, eager, round, false), round);
    };
    const Outcome wanted = run_eager(0, 0);
    if (!wanted.error.empty() && !(c.bad_index && round == 2)) return round == 0 ? skipped : "";
    const Tensors xs = arguments_of(c, tested, round, true);
    kept.add(xs);
    const Outcome got = outcome_of(c, f, tested, xs, round);
    const std::string when = text(" [call ", round, "]");
    if (got.error.empty() != wanted.error.empty()) return verdict_on_error(c, got, wanted, when);
    const auto noisy = [&](int trial) {
      return run_eager(trial < 4 ? 3 : trial < 14 ? 12 : 48, trial).all;
    };
    if (const std::string found = difference(got.all, wanted.all, noisy, has_f32); !found.empty())
      return found + when;
    if (!kept.are_unchanged())
      return "changed: an argument, a snapshot or an earlier result" + when;
    if (c.snapshots) kept.add(got.results);
  }
  return "";
}

std::string verdict_of_fit(const Case& c) {
  Store store(c, false);
  const Tensor start = arguments_of(c, store, 0, false)[0];
  const Tensor targets =
      joined_floats(run_program(c, store, {start + 0.1 * pattern(start.shape(), f64, 3) - 0.07}));
  if (targets.numel() > 3000 || !all(abs(targets) < 100)) return skipped;
  const Function sparse = [&](const Tensor& x) {
    return cat({joined_floats(run_program(c, store, {x})) - targets, 0.3 * flatten(x - start)});
  };
  const Function dense = [&](const Tensor& x) { return sparse(x) + 0 * sum(x); };
  const optim::Result a = optim::least_squares(sparse, start, {.max_iterations = 3}),
                      b = optim::least_squares(dense, start, {.max_iterations = 3});
  const Tensor slope =
      value_and_grad([&](const Tensor& x) { return sum(square(sparse(x))); }, a.x).derivative;
  if (!allclose(a.gradient, slope, 1e-6, 1e-7))
    return text("gradient: off by ", amax(abs(a.gradient - slope)).item());
  if (!(std::abs(a.value - b.value) <= 1e-3 * b.value + 1e-12))
    return text("fit: sparse ", a.value, ", dense ", b.value);
  return "";
}

}  // namespace reel::property
