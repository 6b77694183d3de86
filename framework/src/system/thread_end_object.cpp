// Learns of a thread's end from a thread-local object. On macOS, the thread's variables would be
// gone before the destructor of a key runs, and a library that has any is never unloaded. Windows
// calls no destructor of a library that has been.
#include <reel/internal/system.h>

namespace reel::detail::system {
namespace {

constinit thread_local bool has_thread_ended = false;

struct ThreadEnd {
  Hook hook;
  ~ThreadEnd() {
    has_thread_ended = true;
    hook();
  }
};

}  // namespace

bool call_at_thread_end(Hook hook) {
  if (has_thread_ended) return false;
  thread_local const ThreadEnd end{hook};
  return true;
}

void forget_thread_ends() {}

}  // namespace reel::detail::system
