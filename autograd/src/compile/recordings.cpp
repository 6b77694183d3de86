// Finds the recording for a call, or makes one, and replays it.
#include <reel/detail/compiled_call.h>
#include <reel/detail/fail.h>

#include <algorithm>

#include "compile/recording.h"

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

  void lock(const Effects& effects) {
    held_ = effects.mutexes;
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
  const Tensors& captures = recording.programs.captures;
  inputs.reserve(call.tensors.size() + recording.key.cells.size() + captures.size());
  inputs.assign(call.tensors.begin(), call.tensors.end());
  locks.lock(recording.effects);
  if (!recording.key.read_cells(inputs)) {
    locks.unlock();
    return false;
  }
  for (const Tensor& capture : captures) inputs.push_back(&capture);
  return true;
}

/// If it throws, it has changed nothing.
void run(const Shared& recording, const Inputs& inputs, FlatResults& results) {
  const auto& [key, refusal, effects, taping, programs] = *recording;
  results.tensors.resize(programs.result_count + effects.cells.size());
  if (!programs.lengths.empty()) results.lengths = programs.lengths;
  PooledList<Tensor> links;  // made first, as nothing may fail once variables have changed
  if (!taping.released_results.empty()) {
    links.resize(programs.result_count);
    const char* cause =
        "an earlier backward pass released the values that the compiled call saved; give that pass "
        "{.retain_graph = true}";
    recording->tape(barrier("backward", cause), inputs, taping.released_results, links.data());
  }
  if (taping.taped_results.empty()) {
    run_segment(*borrow_frame(*programs.forward), 0, inputs.data(), results.tensors.data(),
                !modes.overlay);
  } else {
    run_taped(recording, inputs, results.tensors.data());
  }
  for (const size_t k : taping.released_results)
    std::swap(Access::node(results.tensors[k]), Access::node(links[k]));
  for (size_t k = programs.result_count; const auto& [cell, is_cleared] : effects.cells) {
    Tensor& value = results.tensors[k++];
    if (value.defined() || is_cleared)
      cell->write(std::move(value));  // else it was written in place
  }
  for (const auto& [flag, value] : effects.flags)
    flag->value.store(value, std::memory_order_relaxed);
}

/// Keeps recording from taking more time than replays give back. A recording costs about 40 eager
/// calls. After the first few, one is allowed for every 256 calls that miss, or 64 that hit.
class Allowance {
 public:
  void count_call(bool is_hit) {
    credit_ = std::min(credit_ + price_ / least_price * (is_hit ? 4 : 1), full_credit);
  }
  [[nodiscard]] bool allows_recording() const { return credit_ >= price_; }
  /// A long function gets fewer of those first ones.
  void count_recording(size_t op_count) {
    price_ = std::clamp(op_count, least_price, 8 * least_price);
    credit_ -= std::min(credit_, price_);
  }

 private:
  static constexpr size_t least_price = 256, full_credit = 48 * least_price;
  size_t price_ = least_price, credit_ = full_credit;
};

[[noreturn]] void refuse(std::string_view reason) {
  fail("compile", "cannot replay the function, because ", reason,
       "; without strict it runs eagerly");
}

}  // namespace

class Recordings {
 public:
  explicit Recordings(bool strict) : strict_(strict) {}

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
    }
    if (!found)
      return run_eagerly(
          "its signature or something that it captures changes on nearly every call");
    if (!found->refusal.empty()) return Lookup::eager;
    if (found->passes_beyond_sources(inputs)) {
      locks.unlock();
      return run_eagerly(pass_beyond_sources);
    }
    try {
      run(found, inputs, results);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      return Lookup::eager;  // the function meets the same error, and may catch it
    }
    return Lookup::replayed;
  }

  // The recorded run is dropped and the program runs in its place, so that the first call gives
  // the same bits as later ones: a run that resumes from a checkpoint depends on that.
  void record(const FlatCall& call, const FlatBody& body, FlatResults& results) {
    const std::lock_guard one_at_a_time(recording_mutex_);
    const auto may_serve = [&](const Attempt& attempt) {
      return !strict_ || refusal_of(attempt).empty();
    };
    for (;;) {
      const Attempt attempt = attempt_recording(call, body, results, may_serve);
      const std::string refusal = refusal_of(attempt);
      if (strict_ && !refusal.empty()) refuse(refusal);
      if (attempt.recording->programs.forward) {
        Inputs inputs;
        CellLocks locks;
        if (!prepare(*attempt.recording, call, inputs, locks))
          continue;  // another thread came between
        run(attempt.recording, inputs, results);
      }
      return keep(call, attempt, refusal);
    }
  }

  std::string explain() {
    const std::lock_guard lock(mutex_);
    std::string text;
    const auto add = [&](const auto&... words) {
      text += join(text.empty() ? "" : "\n", words...);
    };
    if (eager_reason_) add("some calls run eagerly, because ", eager_reason_);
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

  void keep(const FlatCall& call, const Attempt& attempt, const std::string& refusal) {
    std::shared_ptr<Recording> recording = attempt.recording;
    if (!refusal.empty()) {
      // An eager call is always right, so its key needs only what may have led to the refusal.
      recording = std::make_shared<Recording>(call);
      recording->refusal = refusal;
      if (!attempt.doubt) recording->key.flags = attempt.recording->key.flags;
    }
    const std::lock_guard lock(mutex_);
    allowance_.count_recording(attempt.op_count);
    doubt_ = refusal.empty() ? attempt.doubt : nullptr;
    if (doubt_) return;
    if (kept_.size() == most_kept) kept_.pop_back();
    kept_.insert(kept_.begin(), {std::move(recording), calls_});
  }

  const bool strict_;
  std::recursive_mutex recording_mutex_;
  const char* doubt_ = nullptr;  // about the last attempt; written under both mutexes
  std::mutex mutex_;             // of what follows
  std::vector<Kept> kept_;       // the latest used first
  Allowance allowance_;
  uint64_t calls_ = 0, stale_count_ = 0;
  const char* eager_reason_ = nullptr;
};

std::shared_ptr<Recordings> make_recordings(bool strict) {
  return std::make_shared<Recordings>(strict);
}

Lookup replay(Recordings& recordings, const FlatCall& call, FlatResults& results) {
  return recordings.replay(call, results);
}

void record(Recordings& recordings, const FlatCall& call, const FlatBody& body,
            FlatResults& results) {
  recordings.record(call, body, results);
}

std::string explain(Recordings& recordings) { return recordings.explain(); }

}  // namespace reel::detail
