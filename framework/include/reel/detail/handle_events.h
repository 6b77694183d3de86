// How a Tensor or a Variable tells `compile` what becomes of it. A recording depends on the very
// handles that its function captured, so it must learn when one is assigned, moved from or
// destroyed. Each event costs one test unless a recording is concerned. See handle_watch.h.
#pragma once

#include <atomic>

namespace reel::detail {

/// Part of what a handle refers to.
struct Watchable {
  std::atomic<bool> is_watched = false;  // some handle to it is or has been watched
};

/// How many threads have a HandleLog open.
extern std::atomic<int> open_handle_logs;

inline bool are_handles_logged() { return open_handle_logs.load(std::memory_order_relaxed) != 0; }
inline bool is_watched(const Watchable* target) {
  return target && target->is_watched.load(std::memory_order_relaxed);
}

// Out of line and cold. The target may be null, for a handle to nothing.
[[gnu::cold]] void log_birth(const Watchable* target) noexcept;
[[gnu::cold]] void log_read(const void* handle, Watchable* target) noexcept;
[[gnu::cold]] void log_write(const void* handle) noexcept;
[[gnu::cold]] void log_copy(const void* to, const void* from, Watchable* target) noexcept;
[[gnu::cold]] void log_move(const void* to, const void* from, Watchable* target) noexcept;
/// The handle no longer refers to what it did.
[[gnu::cold]] void end_watches(const void* handle) noexcept;

}  // namespace reel::detail
