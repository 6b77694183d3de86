#include <reel/detail/handle_watch.h>

#include <array>
#include <cstdint>
#include <new>
#include <unordered_map>

#include "core/process_lock.h"

namespace reel::detail {
namespace {

/// The watches of each handle, under `process_mutex<HandleWatch>`. It outlives static tensors.
auto& watches() {
  static auto* const all = new std::unordered_multimap<const void*, HandleWatch*>;
  return *all;
}

/// How many watches there are on the handles that share a bucket with this one. The many copies of
/// a captured tensor mostly find 0 here, and take no lock.
std::atomic<int>& watches_near(const void* handle) {
  static constinit std::array<std::atomic<int>, 4093> buckets{};
  return buckets[reinterpret_cast<uintptr_t>(handle) % buckets.size()];
}

}  // namespace

constinit std::atomic<int> open_handle_logs = 0;

HandleWatch::~HandleWatch() {
  const std::lock_guard lock(process_mutex<HandleWatch>());
  for (const void* handle : handles_) {
    for (auto [each, end] = watches().equal_range(handle); each != end; ++each) {
      if (each->second != this) continue;
      watches().erase(each);
      --watches_near(handle);
      break;
    }
  }
}

void HandleWatch::add(const void* handle, Watchable& target) {
  if (!handles_.insert(handle).second) return;
  const std::lock_guard lock(process_mutex<HandleWatch>());
  watches().emplace(handle, this);
  ++watches_near(handle);
  target.is_watched = true;
}

void end_watches(const void* handle) noexcept {
  if (watches_near(handle).load(std::memory_order_relaxed) == 0) return;
  const std::lock_guard lock(process_mutex<HandleWatch>());
  for (auto [each, end] = watches().equal_range(handle); each != end; ++each) each->second->spoil();
  watches_near(handle) -= static_cast<int>(watches().erase(handle));
}

HandleLog::HandleLog(HandleWatch& watch) : watch_(watch), open_(modes.handles, this) {
  ++open_handle_logs;
}

HandleLog::~HandleLog() { --open_handle_logs; }

void HandleLog::update(const auto& action) noexcept {
  if (!modes.handles) return;
  try {
    action(*modes.handles);
  } catch (const std::bad_alloc&) {
    modes.handles->watch_.spoil();  // a log with a gap must not be trusted
  }
}

void log_birth(const Watchable* target) noexcept {
  HandleLog::update([&](HandleLog& log) { log.new_targets_.insert(target); });
}

void log_read(const void* handle, Watchable* target) noexcept {
  HandleLog::update([&](HandleLog& log) {
    if (target && !log.is_new(target) && !log.written_handles_.contains(handle))
      log.watch_.add(handle, *target);
  });
}

void log_write(const void* handle) noexcept {
  end_watches(handle);
  HandleLog::update([&](HandleLog& log) { log.written_handles_.insert(handle); });
}

void log_copy(const void* to, const void* from, Watchable* target) noexcept {
  log_read(from, target);
  log_write(to);
}

void log_move(const void* to, const void* from, Watchable* target) noexcept {
  log_copy(to, from, target);
  end_watches(from);
}

}  // namespace reel::detail
