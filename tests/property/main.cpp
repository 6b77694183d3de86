// Seeded random programs under random stacks of transforms. Each must agree with the same program
// in plain eager loops: in its results, its gradients, its Variables and the generator.
#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "children.h"
#include "families.h"
#include "shrink.h"
#include "verdict.h"

namespace reel::property {
namespace {

constexpr const char* usage =
    "reel-differential FAMILY FIRST COUNT   runs those seeds of a family, or of \"all\"\n"
    "reel-differential FAMILY SEED          shrinks that case, and prints what is left of it\n";

/// The seeds of each odd hundred run in the interpreter. reel reads this setting once in a process.
void choose_machine_code(uint64_t seed) {
  setenv("REEL_MACHINE_CODE", seed / 100 % 2 ? "0" : "1", 1);
}

struct Tally {
  uint64_t seed = 0;  // of the case that is running
  int held = 0, failed = 0, skipped = 0;
};

/// A run in which nothing holds has checked nothing, and so it fails.
bool sweep(const std::string& family, uint64_t first, uint64_t count) {
  Tally& tally = make_shared_with_children<Tally>();
  const auto report = [&](const std::string& verdict) {
    ++(verdict.empty() ? tally.held : verdict == skipped ? tally.skipped : tally.failed);
    if (!verdict.empty() && verdict != skipped)
      std::cout << family << ' ' << tally.seed << ": " << verdict << '\n' << std::flush;
    ++tally.seed;
  };
  for (tally.seed = first; tally.seed < first + count;) {
    const std::string end = in_child([&] {
      choose_machine_code(tally.seed);
      do {
        start_timers();
        report(judge(family, case_of(family, tally.seed)));
      } while (tally.seed < first + count && tally.seed % 100 != 0);
    });
    if (!end.empty()) report(end);
  }
  std::cout << family << ": " << tally.held << " held, " << tally.failed << " did not, "
            << tally.skipped << " were refused or unfit\n";
  return tally.failed == 0 && tally.held > 0;
}

bool show(const std::string& family, uint64_t seed) {
  choose_machine_code(seed);
  set_num_threads(1);
  const auto [c, verdict] = shrunk(family, case_of(family, seed));
  std::cout << family << ' ' << seed << ": " << (verdict.empty() ? "holds" : verdict) << '\n';
  print(c);
  return verdict.empty();
}

int run(const std::vector<std::string>& words) {
  const bool is_family = !words.empty() && std::ranges::count(families, words[0]) > 0;
  if (is_family && words.size() == 2) return show(words[0], std::stoull(words[1])) ? 0 : 1;
  if (words.size() != 3 || (!is_family && words[0] != "all")) {
    std::cerr << usage << "The families are";
    for (const char* family : families) std::cerr << ' ' << family;
    std::cerr << '\n';
    return 2;
  }
  bool holds = true;
  for (const char* family : families) {
    if (!is_family || words[0] == family)
      holds &= sweep(family, std::stoull(words[1]), std::stoull(words[2]));
  }
  return holds ? 0 : 1;
}

}  // namespace
}  // namespace reel::property

int main(int count, char** words) { return reel::property::run({words + 1, words + count}); }
