// reel-conformance [--compiled | --batched | --forward] [--in-turn] PATH...: runs the cases in
// those files and folders, in each precision and layout and on each device that is present. With
// --in-turn a case runs once, on the last device, and the cases take turns among the rest.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <set>

#include "case.h"

namespace {

using namespace conformance;
namespace fs = std::filesystem;

/// Whether a shape of the case depends on values, so that it neither compiles nor maps.
bool reads_values(const json& test, const Run& run) {
  const std::string op = test.at("op");
  if (op == "one_hot") return run["num_classes"] == -1;
  if (op == "getitem" || op == "setitem")
    return std::ranges::any_of(run.tensors(), [](const Tensor& x) { return x.dtype() == boolean; });
  return op == "nonzero" || op == "masked_select";
}

/// Whether a GPU hands the op to the host, where no program follows.
bool leaves_its_gpu(const json& test, const Run& run) {
  static const std::set<std::string> ops{"remainder",
                                         "floor_divide",
                                         "binary_cross_entropy",
                                         "solve",
                                         "cholesky",
                                         "solve_triangular",
                                         "cholesky_solve",
                                         "multivariate_normal_log_prob",
                                         "inv",
                                         "lstsq",
                                         "det",
                                         "slogdet",
                                         "matrix_exp",
                                         "eigh",
                                         "eigvalsh",
                                         "svd",
                                         "svdvals",
                                         "qr"};
  return run.variant().device.is_gpu() && ops.contains(test.at("op"));
}

/// Records on other values, so that the results can only come from a replay.
Tensors replayed(const json& test, const Run& run) {
  const bool strict = !reads_values(test, run) && !leaves_its_gpu(test, run);
  int calls = 0;
  const auto op = compile(
      [&](const Tensors& arguments) {
        ++calls;
        return call_op(test.at("op"), run.with(arguments));
      },
      {.strict = strict, .fixed = true});
  try {
    op(run.decoys());
    synchronize(run.variant().device);  // where a GPU reports a failed check
  } catch (const Error&) {
    calls = 0;  // those values are out of the op's domain
  }
  Tensors results = op(run.tensors());
  if (strict && calls > 1) throw Mismatch("the call was recorded again");
  return results;
}

/// The case as the second of two samples, so that its results can only come from the batch. It
/// maps all arguments, or only the one that is given.
Tensors batched(const json& test, const Run& run, std::optional<size_t> only = {}) {
  const Tensors own = run.tensors();
  const auto op = [&](Tensors arguments, const Tensor& /*sample*/) {
    for (size_t k = 0; k < own.size(); ++k) {
      if (only && k != *only) arguments[k] = own[k];
    }
    return call_op(test.at("op"), run.with(arguments));
  };
  Tensors batches = run.decoys();
  try {
    op(batches, {});
    synchronize(run.variant().device);
  } catch (const Error&) {
    batches = own;  // those values are out of the op's domain
  }
  for (size_t k = 0; k < own.size(); ++k) batches[k] = stack({batches[k].detach(), own[k]});
  Tensors results = vmap(op)(batches, arange(2));
  for (Tensor& result : results) result = result[1];
  return results;
}

void run_op_case(const json& test, Variant variant) {
  const Run run(test, variant);
  const auto has_full_rank = [](const Tensor& x) { return x.ndim() == max_rank; };
  const bool maps = variant.mode == Mode::batched && !reads_values(test, run) &&
                    std::ranges::none_of(run.tensors(), has_full_rank);
  const auto call = [&] {
    if (maps) return batched(test, run);
    return variant.mode == Mode::compiled ? replayed(test, run) : call_op(test.at("op"), run);
  };
  if (!test.contains("raises")) {
    if (variant.mode == Mode::forward)
      return run.check_forward_mode([&](const Run& at) { return call_op(test.at("op"), at); });
    for (size_t k = 0; maps && run.tensors().size() > 1 && k < run.tensors().size(); ++k)
      run.check(batched(test, run, k));
    return run.check(call());
  }
  try {
    call();
    synchronize(variant.device);  // where a GPU reports a bad index
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("compile:")) throw;
    return;
  }
  throw Mismatch("the call was not rejected");
}

std::vector<Variant> variants_of(const json& test, Mode mode) {
  std::vector<Variant> all;
  for (int index = -1; index < gpu_count(); ++index) {
    for (const bool single : {false, true}) {
      if (single && !test.value("f32", test.contains("kind") || test.contains("module"))) continue;
      for (const bool strided : {false, true})
        all.push_back({single, strided, Device{index}, mode});
    }
  }
  return all;
}

Variant in_its_turn(std::vector<Variant> all, int turn) {
  std::erase_if(all, [](const Variant& each) { return each.device.index != gpu_count() - 1; });
  return all[static_cast<size_t>(turn) % all.size()];
}

bool passes(const json& test, const fs::path& folder, const std::vector<Variant>& variants) {
  for (const Variant& variant : variants) {
    try {
      if (test.contains("module")) {
        run_module_case(test, folder, variant);
      } else if (test.contains("kind")) {
        run_optimizer_case(test, variant);
      } else {
        run_op_case(test, variant);
      }
    } catch (const std::exception& error) {
      std::cout << test.value("id", "?") << " (" << variant.device
                << (variant.single ? ", f32" : "") << (variant.strided ? ", strided" : "")
                << "): " << error.what() << '\n';
      return false;
    }
  }
  return true;
}

struct Tally {
  int passed = 0, failed = 0;
  Mode mode = Mode::eager;
  bool takes_turns = false;

  void run(const fs::path& path) {
    if (fs::is_directory(path)) {
      std::vector<fs::path> children(fs::directory_iterator(path), {});
      std::ranges::sort(children);
      for (const fs::path& child : children) {
        if (fs::is_directory(child) || child.extension() == ".jsonl" ||
            child.extension() == ".json")
          run(child);
      }
      return;
    }
    std::ifstream file(path);
    if (!file) return refuse(path, "cannot be read");
    for (std::string text; std::getline(file, text, path.extension() == ".json" ? '\0' : '\n');) {
      if (text.find_first_not_of(" \r") == std::string::npos) continue;
      const json test = json::parse(text, nullptr, false);
      if (!test.is_object()) {
        refuse(path, "holds something that is no case");
      } else {
        std::vector<Variant> variants = variants_of(test, mode);
        if (takes_turns) variants = {in_its_turn(variants, passed + failed)};
        ++(passes(test, path.parent_path(), variants) ? passed : failed);
      }
    }
  }

  void refuse(const fs::path& path, const char* cause) {
    std::cout << path.string() << ' ' << cause << '\n';
    ++failed;
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2)
    std::cerr
        << "usage: reel-conformance [--compiled | --batched | --forward] [--in-turn] PATH...\n";
  if (std::getenv("REEL_TEST_DEVICE")) static_cast<void>(gpu());  // then a missing GPU is an error
  Tally tally;
  std::vector<std::string> paths(argv + 1, argv + argc);
  if (std::erase(paths, "--compiled") > 0) tally.mode = Mode::compiled;
  if (std::erase(paths, "--batched") > 0) tally.mode = Mode::batched;
  if (std::erase(paths, "--forward") > 0) tally.mode = Mode::forward;
  tally.takes_turns = std::erase(paths, "--in-turn") > 0;
  for (const std::string& path : paths) tally.run(path);
  std::cout << tally.passed << " passed, " << tally.failed << " failed\n";
  return tally.failed == 0 && tally.passed > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
