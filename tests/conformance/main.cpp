// reel-conformance PATH...: runs the cases in those files and folders, in each precision and layout
// and on each device that is present.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "case.h"

namespace {

using namespace conformance;
namespace fs = std::filesystem;

void run_op_case(const json& test, Variant variant) {
  const Run run(test, variant);
  if (!test.contains("raises")) return run.check(call_op(test.at("op"), run));
  try {
    call_op(test.at("op"), run);
    synchronize(variant.device);  // where a GPU reports a bad index
  } catch (const Error&) {
    return;
  }
  throw Mismatch("the call was not rejected");
}

std::vector<Variant> variants_of(const json& test) {
  std::vector<Variant> all;
  for (int index = -1; index < gpu_count(); ++index) {
    for (const bool single : {false, true}) {
      if (single && !test.value("f32", test.contains("kind") || test.contains("module"))) continue;
      for (const bool strided : {false, true}) all.push_back({single, strided, Device{index}});
    }
  }
  return all;
}

bool passes(const json& test, const fs::path& folder) {
  for (const Variant& variant : variants_of(test)) {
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
        ++(passes(test, path.parent_path()) ? passed : failed);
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
  if (argc < 2) std::cerr << "usage: reel-conformance PATH...\n";
  if (std::getenv("REEL_TEST_DEVICE")) static_cast<void>(gpu());  // then a missing GPU is an error
  Tally tally;
  for (int k = 1; k < argc; ++k) tally.run(argv[k]);
  std::cout << tally.passed << " passed, " << tally.failed << " failed\n";
  return tally.failed == 0 && tally.passed > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
