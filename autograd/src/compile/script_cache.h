// The scripts of one checked function, and the decisions about when to record another.
#pragma once

#include <reel/compile.h>

#include "compile/catalog.h"
#include "compile/recording.h"

namespace reel::detail::replay {

class ScriptCache {
 public:
  explicit ScriptCache(const CompileOptions& given) : options(given) {}

  /// The scripts to check a call against, which may be null. It is empty if the call is better
  /// made with no check, because recent ones like it could not be replayed.
  std::optional<std::shared_ptr<const Catalog>> begin_call(const FlatCall& call);
  void count_hit(const FlatCall& call, const Member& member);
  /// Counts a call that has left all scripts, and returns the reason not to record it, if there is
  /// one. `branched_from` is set if it has left at a new outcome of a guard.
  const char* count_miss(const Member* branched_from);
  /// Notes why a call has run eagerly. Returns false if the obstacle may yet pass.
  bool count_obstacle(const FlatCall& call, const Obstacle& obstacle, bool has_branched);
  /// Plans a new script, and keeps it. It joins the program of `relative` if they begin alike, and
  /// with `replaces` it takes that one's place.
  Member add(std::shared_ptr<const Script> script, const Member* relative, bool replaces);
  std::string explain();

  const CompileOptions options;

 private:
  /// Calls with that key have met an obstacle, so the next few of them are not checked.
  struct Refusal {
    CacheKey key;
    std::string text;
    uint64_t pause = 0, calls_left = 0;
  };

  /// The members of the catalog, with those of the family that was used last in front.
  [[nodiscard]] std::vector<Member> members() const;
  [[nodiscard]] bool has_room() const;

  std::mutex mutex_;  // of what follows
  std::shared_ptr<const Catalog> catalog_;
  std::vector<Refusal> refusals_;
  RecordingBudget budget_;
  PathBudget growth_;
  uint64_t calls_ = 0;
  const char* eager_reason_ = nullptr;
  std::optional<Obstacle> last_obstacle_;  // of the last call, if that may pass
};

}  // namespace reel::detail::replay
