#include "core/lifetime.h"

#include <reel/internal/system.h>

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

void unload_library() {
  thread_clean_ups.run();
  library_clean_ups.run();
  system::forget_thread_ends();
}

// Each of these comes after the destructors of static objects.
#if defined(__GNUC__) && !defined(__APPLE__)
[[gnu::destructor(101)]] void unload_last() { unload_library(); }
#else
struct Unloader {
  ~Unloader() { unload_library(); }
};
#ifdef __APPLE__
[[gnu::init_priority(101)]]
#else
#pragma init_seg(lib)
#endif
const Unloader unloader;
#endif

}  // namespace

bool at_thread_end(CleanUp clean_up) {
  return system::call_at_thread_end([] { thread_clean_ups.run(); }) &&
         thread_clean_ups.add(clean_up);
}

void at_unload(CleanUp clean_up) { library_clean_ups.add(clean_up); }

}  // namespace reel::detail
