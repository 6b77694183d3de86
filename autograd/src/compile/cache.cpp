// Finds the recording for a call, or makes one, and replays it.
#include <reel/detail/fail.h>

#include <algorithm>

#include "compile/recording.h"
#include "entry.h"

namespace reel::detail {
namespace {

using Outcome = Recordings::Outcome;
using Shared = std::shared_ptr<const Recording>;

/// Holds the cells that threads add to, from the check of their forms to the last write.
class Guards {
 public:
  Guards() = default;
  Guards(const Guards&) = delete;
  Guards& operator=(const Guards&) = delete;
  ~Guards() { unlock(); }

  void lock(const Recording& recording) {
    held_ = recording.guards;
    for (std::mutex* each : held_) each->lock();
  }
  void unlock() {
    for (std::mutex* each : std::exchange(held_, {})) each->unlock();
  }

 private:
  std::span<std::mutex* const> held_;
};

/// Locks what the recording needs and lists its inputs, unless the cells do not fit.
bool prepare(const Recording& recording, const CallSignature& call, Recording::Inputs& inputs,
             Guards& guards) {
  inputs.reserve(call.tensors.size() + recording.reads.size() + recording.captures.size());
  inputs.assign(call.tensors.begin(), call.tensors.end());
  guards.lock(recording);
  if (recording.complete(inputs)) return true;
  guards.unlock();
  return false;
}

void run(const Shared& recording, const Recording::Inputs& inputs, CallResults& results) {
  const std::vector<Trace::Result>& all = recording->script.trace.results;
  results.tensors.resize(all.size());
  if (!recording->lengths.empty()) results.lengths = recording->lengths;
  PooledList<Tensor> links;  // made first, as nothing may fail once variables have changed
  for (const size_t k : recording->spent) project(recording->spent_entry, k, links.emplace_back());
  if (recording->is_taped) {
    run_taped(recording, inputs, results.tensors.data());
  } else {
    Program::Run (*recording->program)(0, inputs.data(), results.tensors.data(), !modes.overlay);
  }
  for (size_t n = 0; const size_t k : recording->spent)
    std::swap(Access::node(results.tensors[k]), Access::node(links[n++]));
  for (size_t k = recording->result_count; const CellName& cell : recording->writes) {
    const bool is_in_place = !results.tensors[k].defined() && all[k].value >= 0;
    if (!is_in_place) cell->write(std::move(results.tensors[k]));
    ++k;
  }
  for (const auto& [flag, value] : recording->flags_written) flag.set(value);
}

}  // namespace

class RecordingCache {
 public:
  explicit RecordingCache(bool strict) : strict_(strict) {}

  Outcome replay(const CallSignature& call, CallResults& results) {
    if (call.obstacle) return run_eagerly(call.obstacle);
    // Whoever watches, be it an outer recording or a check of gradients, must see each op.
    if (modes.observer || modes.widening) return Outcome::eager;
    Shared found;
    Recording::Inputs inputs;
    Guards guards;
    {
      const std::lock_guard lock(mutex_);
      found = find(call, inputs, guards);
      credit_ = std::min(credit_ + (found ? cost_of_recording / 8 : 1), full_credit);
      if (!found && (strict_ || credit_ >= cost_of_recording)) return Outcome::unknown;
    }
    if (!found)
      return run_eagerly("its signature or a captured tensor changes on nearly every call");
    if (!found->refusal.empty()) return Outcome::eager;
    if (found->is_entangled(inputs)) {
      guards.unlock();
      return run_eagerly(Recording::entanglement);
    }
    run(found, inputs, results);
    return Outcome::replayed;
  }

  // The recorded run is dropped and the program runs in its place, so that the first call gives
  // the same bits as later ones: a run that resumes from a checkpoint depends on that.
  void record(const CallSignature& call, const RecordedBody& body, CallResults& results) {
    const std::lock_guard one_at_a_time(recording_mutex_);
    for (;;) {
      auto recording = std::make_shared<Recording>(call, body, results, strict_);
      if (!recording->refusal.empty()) {
        if (strict_) refuse(recording->refusal);
        return keep(std::move(recording));
      }
      Recording::Inputs inputs;
      Guards guards;
      if (!prepare(*recording, call, inputs, guards)) continue;  // another thread came between
      // What is made once and kept, such as a lazy table, is captured by the next recording.
      const bool leaks_again = std::exchange(has_leaked_, recording->leaks) && recording->leaks;
      const char* leak = "it keeps a tensor that it computes outside of its results and Variables";
      if (leaks_again && strict_) refuse(leak);
      run(recording, inputs, results);
      guards.unlock();
      if (leaks_again) recording->refusal = leak;
      if (!recording->leaks || leaks_again) keep(std::move(recording));
      return;
    }
  }

  std::string explain() {
    const std::lock_guard lock(mutex_);
    std::string text = note_ ? join("some calls run eagerly, because ", note_) : "";
    for (const Shared& each : recordings_) text += join(text.empty() ? "" : "\n", each->describe());
    return text.empty() ? "nothing has been recorded yet" : text;
  }

 private:
  static constexpr size_t most_recordings = 32;
  // Calls earn credit and recordings spend it, so recording never takes most of the time for long.
  static constexpr int cost_of_recording = 256, full_credit = 64 * cost_of_recording;

  [[noreturn]] static void refuse(std::string_view reason) {
    fail("compile", "cannot replay the function, because ", reason,
         "; without strict it runs eagerly");
  }

  Outcome run_eagerly(const char* reason) {
    if (strict_) refuse(reason);
    const std::lock_guard lock(mutex_);
    note_ = reason;
    return Outcome::eager;
  }

  Shared find(const CallSignature& call, Recording::Inputs& inputs, Guards& guards) {
    for (auto each = recordings_.begin(); each != recordings_.end(); ++each) {
      if (!(*each)->suits(call)) continue;
      if ((*each)->is_stale()) {
        recordings_.erase(each);
        return find(call, inputs, guards);
      }
      if (!prepare(**each, call, inputs, guards)) continue;
      std::rotate(recordings_.begin(), each, each + 1);
      return recordings_[0];
    }
    return nullptr;
  }

  void keep(Shared recording) {
    const std::lock_guard lock(mutex_);
    credit_ = std::max(credit_ - cost_of_recording, 0);
    if (recordings_.size() == most_recordings) recordings_.pop_back();
    recordings_.insert(recordings_.begin(), std::move(recording));
  }

  const bool strict_;
  std::recursive_mutex recording_mutex_;
  bool has_leaked_ = false;
  std::mutex mutex_;                // of what follows
  std::vector<Shared> recordings_;  // the latest used first
  int credit_ = full_credit;
  const char* note_ = nullptr;
};

Recordings::Recordings(bool strict) : cache_(std::make_shared<RecordingCache>(strict)) {}

Outcome Recordings::replay(const CallSignature& call, CallResults& results) const {
  return cache_->replay(call, results);
}

void Recordings::record(const CallSignature& call, const RecordedBody& body,
                        CallResults& results) const {
  cache_->record(call, body, results);
}

std::string Recordings::explain() const { return cache_->explain(); }

}  // namespace reel::detail
