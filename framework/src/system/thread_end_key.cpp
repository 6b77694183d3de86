// Learns of a thread's end from a key. A key can be deleted, which withdraws its destructor from
// all threads, so a plug-in can be unloaded. C++ has no such thing for a thread-local object.
#include <pthread.h>
#include <reel/internal/system.h>

#include <atomic>

namespace reel::detail::system {
namespace {

pthread_key_t thread_end_key;
constinit std::atomic<bool> has_thread_end_key = false;

// MinGW's thread-local variables are freed by a key too, and older keys go first.
[[gnu::constructor(101)]] void make_thread_end_key() {
  [[maybe_unused]] static const bool has_tried = [] {
    const auto end_thread = [](void* hook) { reinterpret_cast<Hook>(hook)(); };
    has_thread_end_key = pthread_key_create(&thread_end_key, end_thread) == 0;
    return true;
  }();
}

}  // namespace

bool call_at_thread_end(Hook hook) {
  make_thread_end_key();
  return has_thread_end_key &&
         pthread_setspecific(thread_end_key, reinterpret_cast<void*>(hook)) == 0;
}

void forget_thread_ends() {
  if (has_thread_end_key.exchange(false)) pthread_key_delete(thread_end_key);
}

}  // namespace reel::detail::system
