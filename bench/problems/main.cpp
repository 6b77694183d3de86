// reel-problems FOLDER: runs the minimizers, with default settings, on the reference problems in
// that folder and prints a table. It fails if too few are solved. Counts of evaluations move with
// rounding, and so with the instruction set: they are figures to read, and decide nothing.
#include <CLI/CLI.hpp>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "formula.h"

namespace {

using namespace reel;
using namespace reel::optim;
using bench::evaluate;
using bench::Scope;
using nlohmann::json;

std::ostringstream details;

struct Row {
  std::string set, outcome;
  bool meets_target;
};

std::string text(const auto&... parts) {
  std::ostringstream out;
  out.precision(3);
  (out << ... << parts);
  return out.str();
}

Tensor vector_of(const json& list) { return tensor(list.get<std::vector<double>>()); }

Scope scope_of(const json& problem) {
  Scope scope;
  const json data = problem.value("data", json::object()),
             let = problem.value("let", json::object()),
             constants = problem.value("constants", json::object());
  for (const auto& [name, column] : data.items()) scope.values[name] = vector_of(column);
  for (const auto& [name, formula] : let.items()) scope.formulas[name] = formula;
  for (const auto& [name, number] : constants.items())
    scope.values[name] = scalar(number.get<double>());
  if (problem.contains("n")) scope.values["n"] = scalar(problem["n"].get<double>());
  return scope;
}

/// The residuals of one of NIST's problems.
Function residuals_of(const json& problem) {
  const std::string formula = text("(", problem.at("response").get<std::string>(), ") - (",
                                   problem.at("model").get<std::string>(), ")");
  return [formula, scope = scope_of(problem)](const Tensor& b) mutable {
    for (int k = 0; k < b.numel(); ++k) scope.values[text("b", k + 1)] = b[k];
    return evaluate(formula, scope);
  };
}

double correct_digits(const Tensor& x, const json& certified) {
  return std::clamp(-std::log10(amax(abs(x / vector_of(certified) - 1)).item()), 0.0, 11.0);
}

Row nist(const json& file) {
  int runs = 0, solved = 0;
  double digits = 0;
  for (const json& problem : file.at("problems")) {
    for (const json& start : problem.at("starts")) {
      const Result fit = least_squares(residuals_of(problem), vector_of(start));
      const double lre = correct_digits(fit.x, problem.at("certified"));
      details << problem.at("name") << ": LRE " << lre << ", " << fit << '\n';
      ++runs;
      solved += lre >= 4 && fit.status == Status::converged ? 1 : 0;
      digits += lre;
    }
  }
  return {"NIST, `least_squares`", text(solved, " of ", runs, ", mean LRE ", digits / runs),
          solved == runs && digits / runs >= 9.4};
}

Row deviations(const json& file) {
  double least = HUGE_VAL;
  for (const json& problem : file.at("problems")) {
    const Function residuals = residuals_of(problem);
    const Tensor x = least_squares(residuals, vector_of(problem.at("starts").back())).x;
    const double lre =
        correct_digits(sqrt(diag(covariance(residuals, x))), problem.at("certified_sd"));
    details << problem.at("name") << ": LRE of the deviations " << lre << '\n';
    // Where the residuals are rounding errors, so is their spread.
    if (problem.at("certified_rss").get<double>() > 1e-20) least = std::min(least, lre);
  }
  return {"NIST's standard deviations, `covariance`", text("at least ", least, " correct digits"),
          least >= 6};
}

Tensor sum_of_squares(const json& problem, Scope& scope) {
  Tensor total = scalar(0.0);
  for (const json& residual : problem.at("residuals")) {
    if (residual.contains("i"))
      scope.values["i"] = arange(residual["i"][0].get<int>(), residual["i"][1].get<int>() + 1, f64);
    total += sum(square(evaluate(residual.at("r").get<std::string>(), scope)));
  }
  return total;
}

Row mgh(const json& file) {
  int runs = 0, solved = 0, shared = 0;
  double logs = 0;
  for (const json& problem : file.at("problems")) {
    Scope scope = scope_of(problem);
    for (const json& start : problem.at("starts")) {
      int calls = 0, score = 0;
      const auto objective = [&](const Tensor& x) {
        scope.values["x"] = x;
        Tensor f = sum_of_squares(problem, scope);
        ++calls;
        for (const json& minimum : problem.at("minima")) {
          const double least = minimum.at("f");
          if (score == 0 && calls <= 5000 && std::abs(f.item() - least) <= 1e-8 * least + 1e-14)
            score = calls;
        }
        return f;
      };
      const Result result = minimize(objective, vector_of(start.at("x")),
                                     {.callback = [&](const Iterate&) { return calls < 5000; }});
      const json& peer = start.at("peers").at("scipy_lbfgsb")[1];
      details << problem.at("name") << " x" << start.at("scale") << ": " << score << " (SciPy "
              << peer << "), " << result << '\n';
      ++runs;
      solved += score > 0 ? 1 : 0;
      if (score == 0 || peer.is_null()) continue;
      ++shared;
      logs += std::log(score / peer.get<double>());
    }
  }
  const double ratio = std::exp(logs / shared);
  return {"Moré–Garbow–Hillstrom, tight rule, `minimize`",
          text(solved, " of ", runs, ", at ", ratio, " times the evaluations of SciPy's L-BFGS-B"),
          runs - solved <= 2};
}

using Solver = std::function<Result(const Function& f, const Tensor& start)>;

/// Counts the runs that end as they do in the problem's own units, and those that claim a false
/// minimum.
struct Invariance {
  /// Up to four of the parameters in turn are scaled by 1e-12 and by 1e9, and shifted by a Julian
  /// date.
  void add(const std::string& name, const Solver& solve, const Function& f, const Tensor& start) {
    const Result plain = solve(f, start);
    for (int64_t k = 0; k < start.numel(); k += 1 + start.numel() / 4) {
      // A date leaves no digits of a parameter that is much smaller than 1.
      const double size = std::abs(plain.x[k].item()),
                   unit = size > 1e-12 && size < 1 ? 1 / size : 1;
      for (const auto [factor, shift] : {std::array{1e-12, 0.0}, {1e9, 0.0}, {unit, 2460000.5}}) {
        const Tensor chosen = arange(start.numel()) == k;
        const Tensor factors = where(chosen, scalar(factor), 1),
                     shifts = where(chosen, scalar(shift), 0);
        Result other = solve([&](const Tensor& z) { return f((z - shifts) / factors); },
                             start * factors + shifts);
        const bool is_same = other.status == plain.status &&
                             std::abs(other.value - plain.value) <= 1e-6 * plain.value + 1e-12;
        const double least = is_same ? other.value : solve(f, (other.x - shifts) / factors).value;
        const bool is_false =
            other.status == Status::converged && least < other.value * (1 - 1e-5) - 1e-12;
        if (!is_same)
          details << name << ", x[" << k << "] * " << factor << " + " << shift
                  << (is_false ? ": FALSE, " : ": ") << other << "; else " << plain << '\n';
        ++runs;
        same += is_same ? 1 : 0;
        false_claims += is_false ? 1 : 0;
      }
    }
  }

  [[nodiscard]] Row row(const std::string& set, double least_share) const {
    return {set + ", in other units",
            text(same, " of ", runs, " end the same; ", false_claims, " claim a false minimum"),
            same >= least_share * runs && false_claims == 0};
  }

  int runs = 0, same = 0, false_claims = 0;
};

Row nist_in_other_units(const json& file) {
  const Solver solve = [](const Function& f, const Tensor& start) {
    return least_squares(f, start);
  };
  Invariance counts;
  for (const json& problem : file.at("problems")) {
    for (const json& start : problem.at("starts"))
      counts.add(problem.at("name"), solve, residuals_of(problem), vector_of(start));
  }
  return counts.row("NIST", 0.99);
}

Row mgh_in_other_units(const json& file) {
  const Solver solve = [](const Function& f, const Tensor& start) {
    return minimize(f, start, {.max_iterations = 2000});
  };
  Invariance counts;
  for (const json& problem : file.at("problems")) {
    Scope scope = scope_of(problem);
    const auto objective = [&](const Tensor& x) {
      scope.values["x"] = x;
      return sum_of_squares(problem, scope);
    };
    for (const json& start : problem.at("starts"))
      counts.add(text(problem.at("name").get<std::string>(), " x", start.at("scale")), solve,
                 objective, vector_of(start.at("x")));
  }
  return counts.row("Moré–Garbow–Hillstrom", 0.85);
}

Row more_thuente(const json& file) {
  int runs = 0, solved = 0, evaluations = 0, published = 0;
  for (const json& table : file.at("tables")) {
    Scope scope = scope_of(table);
    const StrongWolfe search{table.at("c1"), table.at("c2")};
    const auto phi = [&](const Tensor& a) {
      scope.values["a"] = a;
      return evaluate(table.at("phi").get<std::string>(), scope);
    };
    for (const json& each : table.at("cases")) {
      Line line(phi, scalar(0.0), scalar(1.0));
      const Point origin = line.origin(), found = line.point(search(line, each.at("initial_step")));
      details << "table " << table.at("table") << ": step " << found.step << " after "
              << line.evaluations() << " (paper " << each.at("paper").at("evals") << ")\n";
      ++runs;
      solved += found.value <= origin.value + search.c1 * found.step * origin.slope &&
                        std::abs(found.slope) <= -search.c2 * origin.slope
                    ? 1
                    : 0;
      evaluations += line.evaluations();
      published += each["paper"]["evals"].get<int>();
    }
  }
  return {
      "Moré–Thuente tables, `StrongWolfe`",
      text(solved, " of ", runs, " in ", evaluations, " evaluations (the paper: ", published, ")"),
      solved == runs};
}

Row robustness(const json& file) {
  int runs = 0, right = 0;
  for (const json& probe : file.at("probes")) {
    Scope scope{.values = {}, .formulas = {}, .dtype = probe.at("dtype") == "float32" ? f32 : f64};
    const auto objective = [&](const Tensor& x) {
      const json& factors = probe.at("gradient_factors");
      scope.values["x"] = factors.is_null()
                              ? x
                              : x.detach() + (x - x.detach()) * vector_of(factors).to(scope.dtype);
      return evaluate(probe.at("f").get<std::string>(), scope);
    };
    const Result result = minimize(objective, vector_of(probe.at("x0")).to(scope.dtype));
    const bool converged = result.status == Status::converged;
    const bool is_right = probe.at("solution").is_null()
                              ? !converged && all(isfinite(result.x))
                              : converged && allclose(result.x, vector_of(probe["solution"]), 0,
                                                      scope.dtype == f32 ? 1e-3 : 1e-5);
    details << probe.at("name") << (is_right ? ": " : ": WRONG, ") << result << '\n';
    ++runs;
    right += is_right ? 1 : 0;
  }
  return {"Awkward objectives, `minimize`",
          text(right, " of ", runs, " solved, or reported with a finite x"), right == runs};
}

/// The mean test accuracy on Fashion-MNIST, of the MLP or the CNN of fashion.json.
double fashion_accuracy(const std::filesystem::path& data, const std::string& method, bool is_cnn) {
  const auto images = [&](const char* part) {
    const Tensor pixels = data::read_idx(data / text(part, "-images-idx3-ubyte.gz")) / 255.0;
    return is_cnn ? unsqueeze(pixels, 1) : flatten(pixels, 1);
  };
  const auto labels = [&](const char* part) {
    return data::read_idx(data / text(part, "-labels-idx1-ubyte.gz")).to(i64);
  };
  const Tensor x = images("train"), y = labels("train"), test_x = images("t10k"),
               test_y = labels("t10k");
  double accuracy = 0;
  const int seeds = is_cnn ? 3 : 5, size = is_cnn ? 64 : 128;
  for (int seed = 0; seed < seeds; ++seed) {
    manual_seed(seed);
    using namespace nn;
    const Sequential net = is_cnn ? Sequential(Conv2d(1, 16, 3, {.padding = 1}), ReLU(),
                                               MaxPool2d(2), Conv2d(16, 32, 3, {.padding = 1}),
                                               ReLU(), MaxPool2d(2), Flatten(), Linear(1568, 10))
                                  : Sequential(Linear(784, 128), ReLU(), Linear(128, 10));
    std::unique_ptr<Optimizer> optimizer;
    if (method == "SLS")
      optimizer = std::make_unique<SLS>(net.parameters(),
                                        SLSOptions{static_cast<int>(x.size(0) / size + 1)});
    if (method == "AdamSLS") optimizer = std::make_unique<AdamSLS>(net.parameters());
    if (method == "Adam") optimizer = std::make_unique<Adam>(net.parameters());
    for (int epoch = 0; epoch < (is_cnn ? 3 : 5); ++epoch) {
      for (const data::Batch& batch : data::batches(x, y, {.size = size, .shuffle = true}))
        optimizer->step([&] { return cross_entropy(net(batch.x), batch.y); });
    }
    const NoGrad no_grad;
    int64_t right = 0;
    for (const data::Batch& batch : data::batches(test_x, test_y, {.size = 500}))
      right += sum(argmax(net(batch.x), 1) == batch.y).item<int64_t>();
    const double percent = 100.0 * static_cast<double>(right) / static_cast<double>(test_y.numel());
    details << method << ", seed " << seed << ": " << percent << '\n';
    accuracy += percent / seeds;
  }
  return accuracy;
}

void add_training(std::vector<Row>& rows, const std::filesystem::path& data) {
  const double plain = fashion_accuracy(data, "SLS", false),
               scaled = fashion_accuracy(data, "AdamSLS", false);
  rows.push_back({"`SLS`, Fashion-MNIST MLP", text(plain, "% as a mean of 5 seeds"), plain >= 83});
  rows.push_back({"`AdamSLS`, the same", text(scaled, "%"), scaled >= 86.5});
  const double searched = fashion_accuracy(data, "AdamSLS", true),
               tuned = fashion_accuracy(data, "Adam", true);
  rows.push_back({"`AdamSLS`, Fashion-MNIST CNN",
                  text(searched, "% as a mean of 3 seeds; Adam: ", tuned, "%"), searched >= tuned});
}

/// L-BFGS's own time for one direction with a full history, in nanoseconds a variable.
double direction_cost(int64_t n) {
  direction::LBFGS rule;
  const Tensor curvatures = linspace(1, 100, n, f64);
  double least = HUGE_VAL;
  for (int k = 0; k < 3 * rule.history; ++k) {
    const Tensor x = randn({n}, f64), s = randn({n}, f64);
    const Iterate at{
        .x = x, .gradient = curvatures * x, .displacement = s, .gradient_change = curvatures * s};
    const auto start = std::chrono::steady_clock::now();
    rule(at);
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    if (k >= rule.history) least = std::min(least, took.count());
  }
  return least / static_cast<double>(n);
}

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path folder, data = "/usr/share/datasets/fashion-mnist";
  bool verbose = false, quick = false;
  CLI::App app("Runs reel's minimizers on the reference problems.");
  app.add_option("folder", folder, "With nist.json, mgh.json, line_search.json and robustness.json")
      ->required();
  app.add_option("--data", data, "Fashion-MNIST, for the last rows")->capture_default_str();
  app.add_flag("--no-training", quick, "Leaves out those rows and the timing");
  app.add_flag("--verbose", verbose, "Prints each run");
  CLI11_PARSE(app, argc, argv);

  const auto file = [&](const char* name) { return json::parse(std::ifstream(folder / name)); };
  std::vector<Row> rows{nist(file("nist.json")),
                        deviations(file("nist.json")),
                        nist_in_other_units(file("nist.json")),
                        mgh(file("mgh.json")),
                        mgh_in_other_units(file("mgh.json")),
                        more_thuente(file("line_search.json")),
                        robustness(file("robustness.json"))};
  if (!quick) add_training(rows, data);
  std::cout << (verbose ? details.str() : "") << "| Set | reel | Target |\n| --- | --- | --- |\n";
  for (const Row& row : rows)
    std::cout << "| " << row.set << " | " << row.outcome
              << (row.meets_target ? " | met |\n" : " | MISSED |\n");
  set_num_threads(1);
  for (int64_t n = 100'000; !quick && n <= 1'000'000; n *= 10) {
    std::cout << text("\nL-BFGS's own work at ", n, " variables: ", direction_cost(n),
                      " ns a variable and iteration");
  }
  std::cout << '\n';
  return std::ranges::all_of(rows, &Row::meets_target) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "reel-problems: " << error.what() << '\n';
  return 1;
}
