// Collects the rows of a Profiler.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/detail/visibility.h>
#include <reel/profiler.h>

#include <chrono>
#include <map>

REEL_INTERNAL_BEGIN

namespace reel::detail {

class Timings {
 public:
  std::map<std::string, Profiler::Row, std::less<>> rows;
};

/// Adds the time of its scope to the row `name`, if the thread is being profiled.
class Timed {
 public:
  Timed(const char* name, int device) : device_(device) {
    if (modes.timings) [[unlikely]]
      start(name);
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() {
    if (row_) [[unlikely]]
      stop();
  }

 private:
  void start(const char* name);
  void stop() const noexcept;

  Profiler::Row* row_ = nullptr;
  int device_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace reel::detail

REEL_INTERNAL_END
