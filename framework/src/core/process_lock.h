// A lock for process-wide state.
#pragma once

#include <pthread.h>

#include <mutex>

namespace reel::detail {

/// The one mutex of `Owner`. It outlives static tensors, and a forked child finds it unlocked.
template <class Owner>
std::mutex& process_mutex() {
  static std::mutex* const mutex = [] {
    pthread_atfork([] { process_mutex<Owner>().lock(); }, [] { process_mutex<Owner>().unlock(); },
                   [] { process_mutex<Owner>().unlock(); });
    return new std::mutex;
  }();
  return *mutex;
}

}  // namespace reel::detail
