// Collects the rows of a Profiler.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/profiler.h>

#include <chrono>
#include <map>

namespace reel::detail {

class Timings {
 public:
  std::map<std::string, Profiler::Row, std::less<>> rows;
};

/// Adds the time of its scope to the row `name`, if the thread is being profiled.
class Timed {
 public:
  Timed(const char* name, int device) : name_(modes.timings ? name : nullptr), device_(device) {
    if (name_) [[unlikely]]
      start_ = std::chrono::steady_clock::now();
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() noexcept(false) {
    if (name_) [[unlikely]]
      stop();
  }

 private:
  void stop() const;

  const char* name_;
  int device_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace reel::detail
