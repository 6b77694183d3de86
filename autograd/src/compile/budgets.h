// Keeps recording from taking more time than replays give back.
//
// Recording and planning an op costs as much as some 40 eager ones. A function whose shapes change
// on every call would never earn that back, so after its first few recordings it runs eagerly.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

namespace reel::detail::replay {

inline constexpr size_t recording_cost = 40;
inline constexpr size_t most_recordings = 32;
/// A recording that has served within so many calls makes no way for another, lest they take turns.
inline constexpr uint64_t idle_calls = 1024;

/// After the first few recordings, one is allowed for every 256 calls that miss, or 64 that hit.
class RecordingBudget {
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

/// The size of a tree of paths.
struct TreeSize {
  [[nodiscard]] bool is_full() const {
    constexpr size_t most_paths = 128, most_short_ops = 20'000;
    return paths >= most_paths || ops >= std::max(most_short_ops, 8 * ops_of_a_path);
  }

  size_t paths, ops, ops_of_a_path;
};

/// Each new path has its whole tree planned again. The credit for that is counted in eager ops: a
/// hit earns twice what it has saved, and a miss an eighth of what it costs anyway. Threads may
/// lose some of each other's counts.
class PathBudget {
 public:
  void count_hit(size_t op_count) {
    add(credit_, 2 * op_count, full_credit);
    store(misses_, std::max<size_t>(load(misses_), 1) - 1);
  }
  void count_miss(TreeSize tree) {
    add(credit_, tree.ops_of_a_path / 8 + 1, full_credit);
    add(misses_, 1, most_misses);
  }
  void count_growth(TreeSize tree) {
    store(credit_, load(credit_) - std::min(load(credit_), price_of(tree)));
    if (tree.paths == 1) store(misses_, 0);  // a new tree gets a new chance
  }

  /// A full tree makes way for a new one once it has long been of no use.
  [[nodiscard]] bool allows_growth(TreeSize tree) const {
    return tree.is_full() ? load(misses_) == most_misses : load(credit_) >= price_of(tree);
  }
  /// A miss wastes the work before it. While most calls miss, only every eighth one tries.
  [[nodiscard]] bool is_worth_trying(uint64_t call_number) const {
    return load(misses_) < 64 || call_number % 8 == 0;
  }

 private:
  using Count = std::atomic<size_t>;
  static constexpr size_t full_credit = 2'000'000, most_misses = 1024;

  static size_t price_of(TreeSize tree) { return std::min(recording_cost * tree.ops, full_credit); }
  static size_t load(const Count& count) { return count.load(std::memory_order_relaxed); }
  static void store(Count& count, size_t value) { count.store(value, std::memory_order_relaxed); }
  static void add(Count& count, size_t more, size_t most) {
    store(count, std::min(load(count) + more, most));
  }

  Count credit_ = full_credit, misses_ = 0;  // misses, less hits
};

inline constexpr const char* keeps_changing =
    "its signature or something that it captures changes on nearly every call";
inline constexpr const char* takes_many_paths = "it takes more paths than are worth recording";

}  // namespace reel::detail::replay
