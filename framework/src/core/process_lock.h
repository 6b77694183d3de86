// A lock for process-wide state.
#pragma once

#include <reel/internal/system.h>

#include <mutex>

#include "core/lifetime.h"

namespace reel::detail {

/// The one mutex of `Owner`. It outlives static tensors, and a forked child finds it unlocked.
template <class Owner>
std::mutex& process_mutex() {
  static std::mutex& mutex = []() -> std::mutex& {
    static NeverDestroyed<std::mutex> storage;
    system::at_fork([] { storage.value.lock(); }, [] { storage.value.unlock(); },
                    [] { storage.value.unlock(); });
    return storage.value;
  }();
  return mutex;
}

}  // namespace reel::detail
