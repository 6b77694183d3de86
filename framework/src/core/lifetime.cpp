#include "core/lifetime.h"

#include <pthread.h>

#include <array>
#include <atomic>

namespace reel::detail {
namespace {

/// A set of clean-ups that takes no heap. It has room for all that the library registers.
class CleanUps {
 public:
  bool add(CleanUp clean_up) {
    for (std::atomic<CleanUp>& slot : slots_) {
      CleanUp empty = nullptr;
      if (slot.compare_exchange_strong(empty, clean_up)) return true;
    }
    return false;
  }

  /// Runs and forgets each one, the latest first.
  void run() {
    for (size_t k = slots_.size(); k-- > 0;) {
      if (const CleanUp clean_up = slots_[k].exchange(nullptr)) clean_up();
    }
  }

 private:
  std::array<std::atomic<CleanUp>, 8> slots_{};
};

constinit thread_local CleanUps thread_clean_ups;
constinit CleanUps library_clean_ups;

// A key can be deleted, which withdraws its destructor from all threads. C++ has no such thing for
// a thread-local object.
pthread_key_t thread_end_key;
constinit std::atomic<bool> has_thread_end_key = false;

// The low priority puts this after the destructors of static objects.
[[gnu::destructor(101)]] void unload_library() {
  thread_clean_ups.run();
  library_clean_ups.run();
  if (has_thread_end_key.exchange(false)) pthread_key_delete(thread_end_key);
}

}  // namespace

bool at_thread_end(CleanUp clean_up) {
  [[maybe_unused]] static const bool has_tried = [] {
    const auto end_thread = [](void* clean_ups) { static_cast<CleanUps*>(clean_ups)->run(); };
    has_thread_end_key = pthread_key_create(&thread_end_key, end_thread) == 0;
    return true;
  }();
  return has_thread_end_key && pthread_setspecific(thread_end_key, &thread_clean_ups) == 0 &&
         thread_clean_ups.add(clean_up);
}

void at_unload(CleanUp clean_up) { library_clean_ups.add(clean_up); }

}  // namespace reel::detail
