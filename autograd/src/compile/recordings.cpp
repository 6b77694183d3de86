// Finds the recording for a call, or makes one, and replays it.
#include <reel/detail/compiled_call.h>
#include <reel/detail/fail.h>

#include <algorithm>

#include "compile/allowances.h"

namespace reel::detail {
namespace {

using Shared = std::shared_ptr<const Recording>;

/// Holds the cells that threads add to, from the check of their forms to the last write.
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
    for (std::mutex* each : std::exchange(held_, {})) each->unlock();
  }

 private:
  std::span<std::mutex* const> held_;
};

/// Locks what the recording needs and lists its inputs, unless the cells do not fit.
bool prepare(const Recording& recording, const FlatCall& call, Inputs& inputs, CellLocks& locks) {
  inputs.reserve(call.tensors.size() + recording.key.outer_inputs.size());
  inputs.assign(call.tensors.begin(), call.tensors.end());
  locks.lock(recording);
  if (recording.key.read_outer_inputs(inputs)) return true;
  locks.unlock();
  return false;
}

/// Runs the last segment of a path, and brings about its effects. If it throws, it has changed
/// nothing.
void finish(const std::shared_ptr<const Path>& path, Frame& frame, size_t segment,
            const Inputs& inputs, FlatResults& results) {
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
    path->tape(barrier("backward", cause), inputs, taping.released_results, links.data());
  }
  if (taping.taped_results.empty()) {
    run_segment(frame, segment, inputs.data(), results.tensors.data(), !modes.overlay);
  } else {
    run_taped(path, frame, segment, inputs, results.tensors.data());
  }
  for (const size_t k : taping.released_results)
    std::swap(Access::node(results.tensors[k]), Access::node(links[k]));
  for (size_t k = path->result_count; const auto& [cell, is_cleared] : effects.cells) {
    Tensor& value = results.tensors[k++];
    // Otherwise it was written in place.
    if (value.defined() || is_cleared) cell->write(std::move(value));
  }
  for (const auto& [flag, value] : effects.flags)
    flag->value.store(value, std::memory_order_relaxed);
}

[[noreturn]] void refuse(std::string_view reason) {
  fail("compile", "cannot replay the function, because ", reason,
       "; without strict it runs eagerly");
}

}  // namespace

class Recordings {
 public:
  Recordings(bool strict, bool branches) : strict_(strict), branches_(branches) {}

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
      allowance_.count_call(found != nullptr);
      if (!found && (strict_ || (allowance_.allows_recording() && has_room())))
        return Lookup::unknown;
      if (!found && !path_refusal_.empty()) return Lookup::eager;
      if (found && !found->tree.guards.empty() && !strict_ && !growth_.is_worth_trying(calls_))
        return Lookup::eager;
    }
    if (!found)
      return run_eagerly(
          "its signature or something that it captures changes on nearly every call");
    if (!found->refusal.empty()) return Lookup::eager;
    Outcome outcome{};
    try {
      outcome = run(*found, inputs, results);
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
    const auto may_serve = [&](const Attempt& attempt) {
      return !strict_ || refusal_of(attempt).empty();
    };
    for (;;) {
      const Shared base = tree_for(call);
      const bool grows = base && !PathAllowance::is_full(*base);
      const Attempt attempt =
          attempt_recording(call, body, results, {branches_, grows ? base : nullptr, may_serve});
      const std::string refusal = refusal_of(attempt);
      if (strict_ && !refusal.empty()) refuse(refusal);
      Outcome outcome = Outcome::replayed;
      if (attempt.recording->program) {
        Inputs inputs;
        CellLocks locks;
        if (!prepare(*attempt.recording, call, inputs, locks))
          continue;  // another thread came between
        outcome = run(*attempt.recording, inputs, results);
      }
      keep(call, base, attempt, refusal);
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
    if (!path_refusal_.empty()) add("some paths run eagerly, because ", path_refusal_);
    if (stale_count_ > 0)
      add("recordings dropped because something that it captures was replaced: ", stale_count_);
    if (doubt_) add("the last call was not kept as a recording, because ", doubt_);
    for (const Kept& each : kept_) add(each.recording->text());
    return text.empty() ? "nothing has been recorded yet" : text;
  }

 private:
  struct Kept {
    Shared recording;
    uint64_t last_call;
  };
  static constexpr size_t most_kept = 32;
  /// One that has served within so many calls makes no way for another, lest they take turns.
  static constexpr uint64_t idle_calls = 1024;

  Lookup run_eagerly(const char* reason) {
    if (strict_) refuse(reason);
    const std::lock_guard lock(mutex_);
    eager_reason_ = reason;
    return Lookup::eager;
  }

  enum class Outcome : uint8_t { replayed, new_path, passes_beyond };

  /// Changes nothing unless it has replayed.
  Outcome run(const Recording& recording, const Inputs& inputs, FlatResults& results) {
    const BorrowedFrame frame = borrow_frame(*recording.program);
    const std::optional<size_t> last =
        recording.paths.size() == 1 ? 0 : follow_guards(*frame, inputs.data());
    if (!last) return Outcome::new_path;
    const std::shared_ptr<const Path>& path = recording.paths[*last];
    if (*last > 0) growth_.count_hit(*path);
    if (path->passes_beyond_sources(inputs)) return Outcome::passes_beyond;
    finish(path, *frame, *last, inputs, results);
    return Outcome::replayed;
  }

  Lookup meet_new_path(const Recording& recording) {
    if (!branches_) return Lookup::eager;  // a check has failed
    growth_.count_miss(recording);
    if (strict_ ? !PathAllowance::is_full(recording) : growth_.allows_growth(recording))
      return Lookup::unknown;
    return run_eagerly("it takes more paths than are worth recording");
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

  /// What is made once and kept is captured by the next recording, so only a second doubt counts.
  [[nodiscard]] std::string refusal_of(const Attempt& attempt) const {
    if (!attempt.recording->refusal.empty()) return attempt.recording->refusal;
    return attempt.doubt && doubt_ ? attempt.doubt : "";
  }

  [[nodiscard]] bool has_room() const {
    return kept_.size() < most_kept || calls_ - kept_.back().last_call > idle_calls;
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
    stale_count_ +=
        std::erase_if(kept_, [](const Kept& each) { return each.recording->key.is_stale(); });
    return nullptr;
  }

  /// An eager call is always right, so its key needs only what may have led to the refusal.
  static Shared refusing(const FlatCall& call, const Attempt& attempt, const std::string& refusal) {
    const auto recording = std::make_shared<Recording>(call);
    recording->refusal = refusal;
    if (!attempt.doubt) recording->key.flags = attempt.recording->key.flags;
    return recording;
  }

  void keep(const FlatCall& call, const Shared& base, const Attempt& attempt,
            const std::string& refusal) {
    Shared recording = refusal.empty() ? attempt.recording : refusing(call, attempt, refusal);
    const std::lock_guard lock(mutex_);
    if (base) growth_.count_growth(recording->program ? *recording : *base);
    if (!base) allowance_.count_recording(attempt.op_count);
    doubt_ = refusal.empty() ? attempt.doubt : nullptr;
    if (doubt_) return;
    if (!refusal.empty() && attempt.has_branched) {
      path_refusal_ = refusal;
      return;
    }
    std::erase_if(kept_, [&](const Kept& each) { return each.recording == base; });
    if (kept_.size() == most_kept) kept_.pop_back();
    kept_.insert(kept_.begin(), {std::move(recording), calls_});
  }

  const bool strict_, branches_;
  PathAllowance growth_;
  std::recursive_mutex recording_mutex_;
  const char* doubt_ = nullptr;  // about the last attempt; written under both mutexes
  std::mutex mutex_;             // of what follows
  std::vector<Kept> kept_;       // the latest used first
  RecordingAllowance allowance_;
  uint64_t calls_ = 0, stale_count_ = 0;
  const char* eager_reason_ = nullptr;
  std::string path_refusal_;  // the latest, of a path that others may do better than
};

std::shared_ptr<Recordings> make_recordings(bool strict, bool branches) {
  return std::make_shared<Recordings>(strict, branches);
}

Lookup replay(Recordings& recordings, const FlatCall& call, FlatResults& results) {
  return recordings.replay(call, results);
}

Lookup record(Recordings& recordings, const FlatCall& call, const FlatBody& body,
              FlatResults& results) {
  return recordings.record(call, body, results);
}

std::string explain(Recordings& recordings) { return recordings.explain(); }

}  // namespace reel::detail
