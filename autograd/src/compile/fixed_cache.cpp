// Finds the recording for a call of a fixed function, or makes one, and replays it.
//
// `f(x)` looks for a recording whose key suits x, binds the cells that the key names, runs the
// program and writes the cells back. The function itself runs only if no recording has its path.
#include <reel/compile.h>
#include <reel/detail/compiled_call.h>
#include <reel/detail/fail.h>

#include <algorithm>

#include "compile/recording.h"

namespace reel::detail::replay {
namespace {

using Shared = std::shared_ptr<const Recording>;

/// Holds the cells of a call, and the mutexes of those that threads add to, from the check of their
/// specs to the last write.
class CellLocks {
 public:
  CellLocks() = default;
  CellLocks(const CellLocks&) = delete;
  CellLocks& operator=(const CellLocks&) = delete;
  ~CellLocks() { unlock(); }

  void lock(const Recording& recording) {
    held_ = recording.mutexes;
    for (std::mutex* each : held_) each->lock();
  }
  void unlock() {
    reads.end();
    for (std::mutex* each : std::exchange(held_, {})) each->unlock();
  }

  CellReads reads;

 private:
  std::span<std::mutex* const> held_;
};

/// Locks what the recording needs and lists its inputs, unless the cells do not fit.
bool prepare(const Recording& recording, const FlatCall& call, Inputs& inputs, CellLocks& locks) {
  inputs.reserve(call.tensors.size() + recording.key.outer_inputs.size());
  inputs.assign(call.tensors.begin(), call.tensors.end());
  locks.lock(recording);
  if (recording.key.read_outer_inputs(inputs, locks.reads)) return true;
  locks.unlock();
  return false;
}

/// Runs the last segment of a path, and brings about its effects. If it throws, it has changed
/// nothing.
void finish(const std::shared_ptr<const Path>& path, Frame& frame, size_t segment,
            const Inputs& inputs, CellReads& reads, FlatResults& results) {
  const Effects& effects = path->effects;
  const Taping& taping = path->taping;
  results.tensors.resize(path->result_count + effects.cells.size());
  if (!path->lengths.empty()) results.lengths = path->lengths;
  PooledList<Tensor> links;  // made first, as nothing may fail once variables have changed
  if (!taping.released_results.empty()) {
    links.resize(path->result_count);
    const char* cause =
        "an earlier backward pass released the values that the compiled call saved; give that pass "
        "{.retain_graph = true}";
    tape_results(barrier("backward", cause), taping.links(inputs), taping.released_results,
                 links.data());
  }
  if (taping.taped_results.empty()) {
    run_segment(frame, segment, inputs.data(), results.tensors.data(), !modes.transaction);
  } else {
    run_taped(path->taped, {frame, segment, inputs}, inputs, taping.links(inputs),
              results.tensors.data());
  }
  for (const size_t k : taping.released_results)
    std::swap(Access::node(results.tensors[k]), Access::node(links[k]));
  reads.end();
  for (size_t k = path->result_count; const auto& [cell, is_cleared] : effects.cells) {
    Tensor& value = results.tensors[k++];
    // Otherwise it was written in place.
    if (value.defined() || is_cleared) cell->write(std::move(value));
  }
  for (const auto& [flag, value] : effects.flags)
    flag->value.store(value, std::memory_order_relaxed);
}

}  // namespace

class CompileCache {
 public:
  explicit CompileCache(const CompileOptions& options)
      : strict_(options.strict),
        branches_(options.branches),
        rounds_(options.precision == Precision::bf16) {}

  Lookup replay(const FlatCall& call, FlatResults& results) {
    if (call.obstacle) return run_eagerly(call.obstacle);
    if (is_inspected()) return Lookup::eager;  // as by an outer transform, or by gradcheck
    Shared found;
    Inputs inputs;
    CellLocks locks;
    {
      const std::lock_guard lock(mutex_);
      ++calls_;
      found = find(call, inputs, locks);
      budget_.count_call(found != nullptr);
      if (!found && (strict_ || (budget_.allows_recording() && has_room()))) return Lookup::unknown;
      if (!found && path_obstacle_) return Lookup::eager;
      if (found && !found->tree.guards.empty() && !strict_ && !growth_.is_worth_trying(calls_))
        return Lookup::eager;
    }
    if (!found) return run_eagerly(keeps_changing);
    if (found->obstacle) return Lookup::eager;
    Outcome outcome{};
    try {
      outcome = run(*found, inputs, locks.reads, results);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      return Lookup::eager;  // the function meets the same error, and may catch it
    }
    if (outcome == Outcome::replayed) return Lookup::replayed;
    locks.unlock();
    return outcome == Outcome::new_path ? meet_new_path(*found) : run_eagerly(pass_beyond_sources);
  }

  // The recorded run is dropped and the program runs in its place, so that the first call gives
  // the same bits as later ones: a run that resumes from a checkpoint depends on that.
  Lookup record(const FlatCall& call, const FlatBody& body, FlatResults& results) {
    const std::lock_guard one_at_a_time(recording_mutex_);
    const auto may_serve = [&](const Attempt& attempt) { return !strict_ || !is_refused(attempt); };
    for (;;) {
      const Shared base = tree_for(call);
      const bool grows = base && !base->size().is_full();
      const Attempt attempt = attempt_recording(
          call, body, results, {branches_, rounds_, grows ? base : nullptr, may_serve});
      if (strict_ && is_refused(attempt)) refuse_to_run_eagerly(attempt.obstacle->text());
      Outcome outcome = Outcome::replayed;
      if (attempt.recording->program) {
        Inputs inputs;
        CellLocks locks;
        if (!prepare(*attempt.recording, call, inputs, locks))
          continue;  // another thread came between
        outcome = run(*attempt.recording, inputs, locks.reads, results);
      }
      keep(call, base, attempt);
      // Rounding can turn a close comparison, so that the program leaves the path just recorded.
      return outcome == Outcome::replayed ? Lookup::replayed : Lookup::eager;
    }
  }

  std::string explain() {
    const std::lock_guard lock(mutex_);
    std::string text;
    const auto add = [&](const auto&... words) {
      text += join(text.empty() ? "" : "\n", words...);
    };
    if (eager_reason_) add("some calls run eagerly, because ", eager_reason_);
    if (path_obstacle_) add("some paths run eagerly, because ", path_obstacle_->text());
    if (last_obstacle_)
      add("the last call was not kept as a recording, because ", last_obstacle_->text());
    for (const Kept& each : kept_) add(each.recording->text());
    return text.empty() ? "nothing has been recorded yet" : text;
  }

 private:
  struct Kept {
    Shared recording;
    uint64_t last_call;
  };

  Lookup run_eagerly(const char* reason) {
    if (strict_) refuse_to_run_eagerly(reason);
    const std::lock_guard lock(mutex_);
    eager_reason_ = reason;
    return Lookup::eager;
  }

  enum class Outcome : uint8_t { replayed, new_path, passes_beyond };

  /// Changes nothing unless it has replayed.
  Outcome run(const Recording& recording, const Inputs& inputs, CellReads& reads,
              FlatResults& results) {
    const BorrowedFrame frame = borrow_frame(*recording.program);
    const std::optional<size_t> last =
        recording.paths.size() == 1 ? 0 : follow_guards(*frame, inputs.data());
    if (!last) return Outcome::new_path;
    const std::shared_ptr<const Path>& path = recording.paths[*last];
    if (*last > 0) growth_.count_hit(path->op_count);
    if (path->taping.passes_beyond_sources(inputs)) return Outcome::passes_beyond;
    finish(path, *frame, *last, inputs, reads, results);
    return Outcome::replayed;
  }

  Lookup meet_new_path(const Recording& recording) {
    if (!branches_) return Lookup::eager;  // a check has failed
    growth_.count_miss(recording.size());
    if (strict_ ? !recording.size().is_full() : growth_.allows_growth(recording.size()))
      return Lookup::unknown;
    return run_eagerly(takes_many_paths);
  }

  /// The recording with guards that suits the call, if there is one.
  Shared tree_for(const FlatCall& call) {
    Shared found;
    Inputs inputs;
    CellLocks locks;
    const std::lock_guard lock(mutex_);
    found = find(call, inputs, locks);
    return found && !found->tree.guards.empty() ? found : nullptr;
  }

  /// A function may build a table on its first call and reuse it later. So an obstacle that may
  /// pass makes the function run eagerly only if two attempts in a row meet one.
  [[nodiscard]] bool is_refused(const Attempt& attempt) const {
    return attempt.obstacle && (!attempt.obstacle->may_pass() || last_obstacle_);
  }

  [[nodiscard]] bool has_room() const {
    return kept_.size() < most_recordings || calls_ - kept_.back().last_call > idle_calls;
  }

  Shared find(const FlatCall& call, Inputs& inputs, CellLocks& locks) {
    for (auto each = kept_.begin(); each != kept_.end(); ++each) {
      const Recording& recording = *each->recording;
      if (!recording.key.suits(call) || recording.key.is_stale() ||
          !prepare(recording, call, inputs, locks))
        continue;
      each->last_call = calls_;
      std::rotate(kept_.begin(), each, each + 1);
      return kept_[0].recording;
    }
    std::erase_if(kept_, [](const Kept& each) { return each.recording->key.is_stale(); });
    return nullptr;
  }

  /// An eager call is always right, so its key needs only what may have led to the obstacle.
  static Shared refusing(const FlatCall& call, const Attempt& attempt) {
    const auto recording = std::make_shared<Recording>(call);
    recording->obstacle = attempt.obstacle;
    if (!attempt.obstacle->may_pass()) recording->key.flags = attempt.recording->key.flags;
    return recording;
  }

  void keep(const FlatCall& call, const Shared& base, const Attempt& attempt) {
    const bool refuses = is_refused(attempt);
    Shared recording = refuses ? refusing(call, attempt) : attempt.recording;
    const std::lock_guard lock(mutex_);
    if (base) growth_.count_growth((recording->program ? recording : base)->size());
    if (!base) budget_.count_recording(attempt.op_count);
    last_obstacle_ = refuses ? std::nullopt : attempt.obstacle;
    if (last_obstacle_) return;
    if (refuses && attempt.has_branched) {
      path_obstacle_ = attempt.obstacle;
      return;
    }
    std::erase_if(kept_, [&](const Kept& each) { return each.recording == base; });
    if (kept_.size() == most_recordings) kept_.pop_back();
    kept_.insert(kept_.begin(), {std::move(recording), calls_});
  }

  const bool strict_, branches_, rounds_;
  PathBudget growth_;
  std::recursive_mutex recording_mutex_;
  std::optional<Obstacle> last_obstacle_;  // that may pass; it is written under both mutexes
  std::mutex mutex_;                       // of what follows
  std::vector<Kept> kept_;                 // the latest used first
  RecordingBudget budget_;
  uint64_t calls_ = 0;
  const char* eager_reason_ = nullptr;
  std::optional<Obstacle> path_obstacle_;  // the latest, of a path that others may do better than
};

std::shared_ptr<CompileCache> make_compile_cache(const CompileOptions& options) {
  return std::make_shared<CompileCache>(options);
}

Lookup replay_fixed(CompileCache& cache, const FlatCall& call, FlatResults& results) {
  return cache.replay(call, results);
}

Lookup record_fixed(CompileCache& cache, const FlatCall& call, const FlatBody& body,
                    FlatResults& results) {
  return cache.record(call, body, results);
}

std::string explain(CompileCache& cache) { return cache.explain(); }

}  // namespace reel::detail::replay
