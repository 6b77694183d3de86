// Runs the checker order by order, hunts the wrong op, and words the report.
#include <reel/autograd.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/variable_state.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <sstream>
#include <unordered_set>

#include "gradcheck/checker.h"
#include "tape/tape_observer.h"

namespace reel {
namespace {

using namespace detail;
using Namer = std::function<std::string(size_t)>;

Tensor joined_flat(Tensors parts) {
  for (Tensor& part : parts) part = flatten(part.to(parts[0].device()));
  return cat(parts);
}

/// Turns a problem into that of its gradient: a function of the inputs and of one more, the
/// cotangent.
void raise_order(Subject& f, Tensors& inputs) {
  Tensors roots;
  inputs.push_back(weights_like(evaluate(f, inputs, roots), inputs.size()));
  f = [f](const Tensors& all) {
    const Tensors xs(all.begin(), all.end() - 1);
    const Tensor y = f(xs);
    return joined_flat(Subtape("gradcheck", y, xs).gradients(all.back(), {.create_graph = true}));
  };
}

Outcome check_at_order(Subject f, Tensors inputs, const GradcheckOptions& options,
                       const Namer& name) {
  const size_t given = inputs.size();
  for (int order = 1; order < options.order; ++order) raise_order(f, inputs);
  return check(f, inputs, options, [&](size_t k) { return k < given ? name(k) : "the cotangent"; });
}

/// Checks each op alone, at the inputs that it gets. It does so on the spot, since a custom op's
/// forward function may refer to locals of its caller.
class OpExaminer final : public TapeObserver {
 public:
  struct Suspect {
    std::string name;
    Tensor output;
    Outcome outcome;
  };

  explicit OpExaminer(const GradcheckOptions& options) : options_(options) {}

  void follow(const Tensor& value) {
    if (value.requires_grad() && followed_.insert(entry_of(value)).second) held_.push_back(value);
  }

  std::vector<Suspect> suspects;  // wrong or at a kink, in the order of the calls

 private:
  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    Tensors inputs;
    for (const Tensor* input : call.inputs) inputs.push_back(*input);
    examine(about(call.prim).name, inputs, outputs.first(1), [&](Tensors xs) {
      // Some primitives rely on their inputs being symmetric, or on the factors that come with
      // them.
      if (call.prim == Prim::cholesky || call.prim == Prim::eigh)
        xs[0] = (xs[0] + transpose(xs[0])) / 2;
      if (call.prim == Prim::solve || call.prim == Prim::determinant)
        xs.back() = apply(Prim::lu, {}, xs[0].detach());
      std::vector<const Tensor*> list;
      for (const Tensor& x : xs) list.push_back(&x);
      Outputs results;
      apply({call.prim, call.attributes, list}, results.data());
      return results[0];
    });
  }

  void on_custom_op(const CustomCall& call) override {
    examine(call.name, call.inputs, call.outputs, [&](const Tensors& xs) {
      Tensors results = custom_op(call.name, xs, call.forward, call.options);
      std::erase_if(results, [](const Tensor& result) { return !is_floating(result.dtype()); });
      return results.size() == 1 ? results[0] : joined_flat(results);
    });
  }

  void examine(const std::string& name, const Tensors& inputs, std::span<const Tensor> outputs,
               const Subject& op) {
    std::vector<size_t> places;
    Tensors varied;
    int64_t elements = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!followed_.contains(entry_of(inputs[i]))) continue;
      places.push_back(i);
      varied.push_back(inputs[i].detach());
      elements += inputs[i].numel();
    }
    const auto taped = std::ranges::find_if(outputs, &Tensor::requires_grad);
    if (places.empty() || taped == outputs.end()) return;
    for (const Tensor& output : outputs) {
      follow(output);
      elements += output.numel();
    }
    const Subject partial = [&](const Tensors& xs) {
      Tensors all;
      for (const Tensor& input : inputs) all.push_back(input.detach());
      for (size_t k = 0; k < xs.size(); ++k) all[places[k]] = xs[k];
      return op(all);
    };
    const Scoped outside_rules(running_entry, nullptr);
    Outcome outcome =
        check_at_order(partial, varied, {options_.order, elements > 128, options_.rtol},
                       [&](size_t k) { return join("its input ", places[k]); });
    if (outcome.wrong.empty() && !outcome.has_kink) return;
    for (const Tensor& output : outputs) suspects.push_back({name, output, outcome});
  }

  const GradcheckOptions& options_;
  std::unordered_set<const Entry*> followed_;  // that depend on the checked inputs
  Tensors held_;                               // so that no address in there is reused
};

/// The suspects that the output depends on.
std::vector<OpExaminer::Suspect> examine_ops(const Subject& f, const Tensors& inputs,
                                             const GradcheckOptions& options) {
  OpExaminer examiner(options);
  Tensors roots;
  const Subject followed = [&](const Tensors& xs) {
    for (const Tensor& x : xs) examiner.follow(x);
    return f(xs);
  };
  const Tensor y = evaluate(followed, inputs, roots);
  const std::vector<Entry*> entries = entries_behind(y);
  const std::unordered_set<const Entry*> behind(entries.begin(), entries.end());
  std::erase_if(examiner.suspects,
                [&](const auto& s) { return !behind.contains(entry_of(s.output)); });
  return std::move(examiner.suspects);
}

std::string rounded(double value, int digits) {
  std::ostringstream text;
  text.precision(digits);
  text << value;
  return text.str();
}

std::string numbers_of(const Evidence& evidence) {
  const Finding& found = evidence.finding;
  return join(evidence.place, " is ", rounded(found.analytic, 10), " by autodiff and ",
              rounded(found.numeric, 10), " +- ", rounded(found.error, 2),
              " by finite differences");
}

std::string likely_cause(const Outcome& outcome) {
  const Finding& first = outcome.wrong[0].finding;
  const double factor = first.analytic / first.numeric;
  if (!std::isfinite(first.analytic)) return "an overflow or 0 / 0 in the derivative's formula";
  if (first.cotangent) {
    return join("a pullback that is not linear in its incoming gradient, which was ",
                rounded(*first.cotangent, 3), " here: it may ignore that, or drop its sign");
  }
  const bool is_uniform = std::ranges::all_of(outcome.wrong, [&](const Evidence& each) {
    const double slack = each.finding.error / each.finding.numeric,
                 own = first.error / first.numeric;
    const double tolerance = 1e-7 + 8 * (std::abs(slack) + std::abs(own));
    return std::abs(each.finding.analytic / each.finding.numeric - factor) <=
           tolerance * std::abs(factor);
  });
  if (!is_uniform) return "a missing or wrong term";
  std::string cause = factor == 0                   ? "a gradient that is left out"
                      : std::abs(factor + 1) < 1e-4 ? "the wrong sign"
                                                    : "a constant factor of " + rounded(factor, 6);
  if (outcome.agreeing == 0) return cause;
  return cause + (outcome.wrong.size() == 1 ? ", in one element only" : ", in some elements only");
}

/// For an error so small that the function itself may be no more accurate.
std::string tolerance_hint(double error) {
  constexpr double small = 1e-2;
  if (!(error > 0 && error < small)) return "";
  const double rtol = std::pow(10, std::ceil(std::log10(2 * error)));
  return join(
      "\nif the function is only so accurate, as with an inner solver, allow for that with {.rtol "
      "= ",
      rounded(rtol, 1), "}");
}

GradcheckReport report_at_order(const Subject& f, const Tensors& inputs,
                                const GradcheckOptions& options, const Namer& name) {
  const Outcome whole = check_at_order(f, inputs, options, name);
  GradcheckReport report{whole.doubt.empty() ? Verdict::pass : Verdict::inconclusive,
                         whole.max_error,
                         {},
                         whole.doubt};
  const bool is_hidden = whole.has_blind_input || whole.has_drowned || whole.has_erratic;
  if (whole.wrong.empty() && !is_hidden) return report;

  // Where rounding or chaos hides the whole, each op alone can still be seen.
  const auto suspects = examine_ops(f, inputs, options);
  const auto culprit =
      std::ranges::find_if(suspects, [](const auto& s) { return !s.outcome.wrong.empty(); });
  if (whole.wrong.empty() && culprit == suspects.end()) {
    if (report && whole.has_drowned && whole.has_cut) {
      report.verdict = Verdict::inconclusive;
      report.reason =
          "no op is wrong alone, but a value was used off the tape, by detach(), item() or NoGrad, "
          "and rounding hides whether that cuts a gradient; take any large constant out of the "
          "function";
    }
    return report;
  }
  report.verdict = Verdict::fail;
  report.reason = whole.wrong.empty() ? "" : numbers_of(whole.wrong[0]) + "\n";
  if (culprit != suspects.end()) {
    report.culprit = culprit->name;
    report.max_error = whole.wrong.empty() ? culprit->outcome.max_error : whole.max_error;
    report.reason += join("in ", culprit->name, " alone, ", numbers_of(culprit->outcome.wrong[0]),
                          "\nlikely cause: ", likely_cause(culprit->outcome));
  } else if (!suspects.empty() && !whole.has_cut) {
    report.verdict = Verdict::inconclusive;
    report.reason += join("no op is wrong, but ", suspects[0].name, " is at a kink or a tie");
  } else {
    report.reason += join("no op is wrong alone; the error looks like ", likely_cause(whole),
                          "\nlikely cause: a gradient cut by detach(), item() or NoGrad");
  }
  if (report.verdict == Verdict::fail) report.reason += tolerance_hint(report.max_error);
  return report;
}

GradcheckReport report_on(const Subject& f, const Tensors& inputs, GradcheckOptions options,
                          const Namer& name) {
  GradcheckReport report;
  double max_error = 0;
  const int highest = options.order;
  for (options.order = 1; options.order <= highest; ++options.order) {
    report = report_at_order(f, inputs, options, name);
    report.max_error = max_error = std::max(max_error, report.max_error);
    if (report) continue;
    if (options.order > 1) {
      report.reason =
          join("at order ", options.order, ", where the output is the gradient:\n", report.reason);
    }
    break;
  }
  return report;
}

GradcheckReport promoted_report(const Subject& f, const Tensors& inputs,
                                const GradcheckOptions& options, const Namer& name) {
  if (options.order < 1) fail("gradcheck", "needs an order of at least 1, got ", options.order);
  if (options.rtol && !(*options.rtol >= 0 && *options.rtol < 1)) {
    fail("gradcheck", "needs an rtol from 0 to below 1, got ", *options.rtol);
  }
  Tensors wide, roots;
  for (const Tensor& input : inputs) wide.push_back(input.to(f64));
  const Scoped widening(modes.widening, true);
  try {
    evaluate(f, wide, roots);
  } catch (const Error&) {
    // An op over raw floats refuses f64. Any other error is raised again from here.
    modes.widening = false;
    return report_on(f, inputs, options, name);
  }
  return report_on(f, wide, options, name);
}

}  // namespace

GradcheckReport gradcheck(const Function& f, const Tensor& x, GradcheckOptions options) {
  if (!f) fail("gradcheck", "the function is empty");
  require_floating("gradcheck", x);
  return promoted_report([&](const Tensors& xs) { return f(xs[0]); }, {x.detach()}, options,
                         [](size_t /*k*/) { return "the input"; });
}

GradcheckReport gradcheck(const Closure& closure, const std::vector<Variable>& variables,
                          GradcheckOptions options) {
  if (!closure) fail("gradcheck", "the closure is empty");
  require_distinct("gradcheck", variables);
  std::vector<size_t> places;
  Tensors inputs;
  for (size_t k = 0; k < variables.size(); ++k) {
    if (!variables[k].requires_grad()) continue;
    places.push_back(k);
    inputs.push_back(variables[k].detach());
  }
  if (places.empty()) fail("gradcheck", "needs a variable that takes a gradient");
  const Subject f = [&](const Tensors& xs) {
    Substitution substitution;
    for (size_t k = 0; k < xs.size(); ++k) substitution.add(variables[places[k]], xs[k]);
    return closure();
  };
  return promoted_report(f, inputs, options,
                         [&](size_t k) { return join("variable ", places[k]); });
}

std::ostream& operator<<(std::ostream& out, Verdict verdict) {
  return out << (verdict == Verdict::pass   ? "pass"
                 : verdict == Verdict::fail ? "fail"
                                            : "inconclusive");
}

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  out << "gradcheck: " << report.verdict;
  if (!report.culprit.empty()) out << ": the derivative of " << report.culprit << " is wrong";
  out << " (largest relative error " << rounded(report.max_error, 2) << ")";
  std::istringstream lines(report.reason);
  for (std::string line; std::getline(lines, line);) out << "\n  " << line;
  return out;
}

}  // namespace reel
