// What happens to the library's state when a thread ends, and when the library itself is unloaded.
//
// reel may be part of a plug-in. Once that is closed, no thread may run its code again: neither a
// worker, nor the destructor of a thread-local object. So the library has no thread-local object
// with a destructor, and registers its clean-ups here.
#pragma once

#include <reel/detail/visibility.h>

#include <atomic>

REEL_INTERNAL_BEGIN

namespace reel::detail {

using CleanUp = void (*)();

/// Calls `clean_up` once when this thread ends, after the destructors of its thread-local objects,
/// or when this thread unloads the library. Returns false if the system cannot arrange that.
bool at_thread_end(CleanUp clean_up);

/// Calls `clean_up` when the library is unloaded or the process exits, after the destructors of
/// static objects. At exit, other threads may still be using the library, and may go on doing so.
void at_unload(CleanUp clean_up);

/// What `release_cached_memory` calls, once a Fourier transform has kept its constants.
extern std::atomic<CleanUp> release_constants;

/// Holds a static object that is never destroyed, since static tensors may need it until the end.
template <class T>
union NeverDestroyed {
  explicit NeverDestroyed(const auto&... arguments) : value(arguments...) {}
  NeverDestroyed(const NeverDestroyed&) = delete;
  NeverDestroyed& operator=(const NeverDestroyed&) = delete;
  ~NeverDestroyed() {}

  T value;
};

}  // namespace reel::detail

REEL_INTERNAL_END
