// reel-conformance [--compiled] PATH...: runs the cases in those files and folders, in each
// precision and layout and on each device that is present.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "case.h"

namespace {

using namespace conformance;
namespace fs = std::filesystem;

/// Whether a shape or an error of the case depends on values, so that it cannot be replayed.
bool reads_values(const json& test, const Run& run) {
  const std::string op = test.at("op");
  const auto has = [&](auto is_such) { return std::ranges::any_of(run.tensors(), is_such); };
  if (op == "remainder" || op == "floor_divide")
    return !has([](const Tensor& x) { return is_floating(x.dtype()); });
  if (op == "one_hot") return run["num_classes"] == -1;
  if (op == "getitem" || op == "setitem")
    return has([](const Tensor& x) { return x.dtype() == boolean; });
  if (op == "solve" || op == "cholesky" || op == "solve_triangular")
    return run.variant().device.is_gpu();
  return op == "nonzero" || op == "masked_select" || op == "binary_cross_entropy";
}

/// Records on other values, so that the results can only come from a replay.
Tensors replayed(const json& test, const Run& run) {
  const bool strict = !reads_values(test, run);
  int calls = 0;
  const auto op = compile(
      [&](const Tensors& arguments) {
        ++calls;
        return call_op(test.at("op"), run.with(arguments));
      },
      {.strict = strict});
  try {
    op(run.decoys());
  } catch (const Error&) {
    calls = 0;  // those values are out of the op's domain
  }
  Tensors results = op(run.tensors());
  if (strict && calls > 1) throw Mismatch("the call was recorded again");
  return results;
}

void run_op_case(const json& test, Variant variant) {
  const Run run(test, variant);
  const auto call = [&] {
    return variant.compiled ? replayed(test, run) : call_op(test.at("op"), run);
  };
  if (!test.contains("raises")) return run.check(call());
  try {
    call();
    synchronize(variant.device);  // where a GPU reports a bad index
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("compile:")) throw;
    return;
  }
  throw Mismatch("the call was not rejected");
}

std::vector<Variant> variants_of(const json& test, bool compiled) {
  std::vector<Variant> all;
  for (int index = -1; index < gpu_count(); ++index) {
    for (const bool single : {false, true}) {
      if (single && !test.value("f32", test.contains("kind") || test.contains("module"))) continue;
      for (const bool strided : {false, true})
        all.push_back({single, strided, Device{index}, compiled});
    }
  }
  return all;
}

bool passes(const json& test, const fs::path& folder, bool compiled) {
  for (const Variant& variant : variants_of(test, compiled)) {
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
  bool compiled = false;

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
        ++(passes(test, path.parent_path(), compiled) ? passed : failed);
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
  if (argc < 2) std::cerr << "usage: reel-conformance [--compiled] PATH...\n";
  if (std::getenv("REEL_TEST_DEVICE")) static_cast<void>(gpu());  // then a missing GPU is an error
  Tally tally;
  std::vector<std::string> paths(argv + 1, argv + argc);
  tally.compiled = std::erase(paths, "--compiled") > 0;
  for (const std::string& path : paths) tally.run(path);
  std::cout << tally.passed << " passed, " << tally.failed << " failed\n";
  return tally.failed == 0 && tally.passed > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
