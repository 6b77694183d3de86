// Keeps recording from taking more time than replays give back.
#pragma once

#include <algorithm>
#include <atomic>

#include "compile/recording.h"

namespace reel::detail {

/// Recording and planning an op costs about as much as so many eager ones.
inline constexpr size_t recording_cost = 40;

/// After the first few recordings, one is allowed for every 256 calls that miss, or 64 that hit.
class RecordingAllowance {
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

/// Each new path has its whole tree planned again. The credit for that is counted in eager ops: a
/// hit earns twice what it has saved, and a miss an eighth of what it costs anyway. Threads may
/// lose some of each other's counts.
class PathAllowance {
 public:
  void count_hit(const Path& path) {
    add(credit_, 2 * path.op_count, full_credit);
    store(misses_, std::max<size_t>(load(misses_), 1) - 1);
  }
  void count_miss(const Recording& recording) {
    add(credit_, recording.paths.back()->op_count / 8 + 1, full_credit);
    add(misses_, 1, most_misses);
  }
  void count_growth(const Recording& recording) {
    store(credit_, load(credit_) - std::min(load(credit_), price_of(recording)));
    if (recording.path_count() == 1) store(misses_, 0);  // a new tree gets a new chance
  }

  [[nodiscard]] static bool is_full(const Recording& recording) {
    const size_t most_ops = std::max<size_t>(20'000, 8 * recording.paths.back()->op_count);
    return recording.path_count() >= most_paths || recording.tree.ops.size() >= most_ops;
  }
  /// A full tree makes way for a new one once it has long been of no use.
  [[nodiscard]] bool allows_growth(const Recording& recording) const {
    return is_full(recording) ? load(misses_) == most_misses : load(credit_) >= price_of(recording);
  }
  /// A miss wastes the segments before it. While most calls miss, few try.
  [[nodiscard]] bool is_worth_trying(uint64_t call_number) const {
    return load(misses_) < 64 || call_number % 8 == 0;
  }

 private:
  using Count = std::atomic<size_t>;
  static constexpr size_t full_credit = 2'000'000, most_misses = 1024, most_paths = 128;

  static size_t price_of(const Recording& recording) {
    return std::min(recording_cost * recording.tree.ops.size(), full_credit);
  }
  static size_t load(const Count& count) { return count.load(std::memory_order_relaxed); }
  static void store(Count& count, size_t value) { count.store(value, std::memory_order_relaxed); }
  static void add(Count& count, size_t more, size_t most) {
    store(count, std::min(load(count) + more, most));
  }

  Count credit_ = full_credit, misses_ = 0;  // misses, less hits
};

}  // namespace reel::detail
