// Where the time goes, by op.
#pragma once

#include <reel/detail/visibility.h>

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

REEL_API_BEGIN

namespace reel {

namespace detail {
class Timings;
}

/// While it lives, times and counts this thread's primitives and the fused kernels of compiled
/// functions. Each then costs two readings of the clock, and a wait if it runs on a GPU. Of nested
/// profilers the innermost one counts. It must end on its thread, in reverse order of making, as a
/// local variable does.
class [[nodiscard]] Profiler {
 public:
  /// All runs of one primitive, such as "matmul", or of one fused kernel, such as "sub+square+sum".
  struct Row {
    std::string name;    ///< of the primitive or kernel
    int64_t count = 0;   ///< how often it ran
    double seconds = 0;  ///< in all
  };

  /// Starts counting.
  [[nodiscard]] Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// What has run so far, the most time first.
  [[nodiscard]] std::vector<Row> rows() const;

 private:
  std::unique_ptr<detail::Timings> timings_;
  detail::Timings* outer_;
};

/// Prints the rows as a table.
std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

}  // namespace reel

REEL_API_END
