// Finds the Tensors and Variables that a function captures, and watches them from then on.
#pragma once

#include <reel/detail/handle_events.h>
#include <reel/detail/thread_state.h>

#include <unordered_set>

namespace reel::detail {

/// Some handles, by their addresses, which it never follows.
class HandleWatch {
 public:
  HandleWatch() = default;
  HandleWatch(const HandleWatch&) = delete;
  HandleWatch& operator=(const HandleWatch&) = delete;
  ~HandleWatch();

  void add(const void* handle, Watchable& target);
  /// Whether each of them still refers to what it did when it was added.
  [[nodiscard]] bool is_intact() const { return is_intact_.load(std::memory_order_acquire); }
  void spoil() { is_intact_.store(false, std::memory_order_release); }

 private:
  std::unordered_set<const void*> handles_;
  std::atomic<bool> is_intact_ = true;
};

/// While it lives, each handle that this thread captures is added to the watch. A handle counts as
/// captured if the thread reads it before writing it, and what it refers to is older than the log.
class HandleLog {
 public:
  explicit HandleLog(HandleWatch& watch);
  HandleLog(const HandleLog&) = delete;
  HandleLog& operator=(const HandleLog&) = delete;
  ~HandleLog();

  /// Whether the target was made while the log was open.
  [[nodiscard]] bool is_new(const Watchable* target) const { return new_targets_.contains(target); }

 private:
  friend void log_birth(const Watchable* target) noexcept;
  friend void log_read(const void* handle, Watchable* target) noexcept;
  friend void log_write(const void* handle) noexcept;
  /// Does that with this thread's log, if it has one.
  static void update(const auto& action) noexcept;

  HandleWatch& watch_;
  // Nothing is ever erased: an address that is reused belongs to something new as well.
  std::unordered_set<const Watchable*> new_targets_;
  std::unordered_set<const void*> written_handles_;
  Scoped<HandleLog*> open_;
};

}  // namespace reel::detail
