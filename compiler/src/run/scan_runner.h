// Runs the program of a scan's body once for each iteration, on bare addresses.
//
// Between two iterations it only moves pointers: those of the rows advance, and those of a carry
// swap.
#pragma once

#include "run/program.h"

namespace reel::detail::compiler {

class ScanRunner {
 public:
  ScanRunner(const PlanStep& step, const Program& body, Deadline* deadline);

  /// `addresses` are those of the step's inputs, and then of its outputs.
  void run(void* const* addresses);

 private:
  /// A buffer of the body, and the step's operand that it stands for.
  struct Binding {
    int buffer;
    size_t operand;
    int64_t row_bytes = 0;
  };
  /// Where a buffer lies in even and in odd iterations, and how far it moves in each.
  struct MovingBuffer {
    int buffer;
    char* starts[2];
    int64_t stride;
  };

  const PlanStep& step_;
  Frame frame_;
  std::vector<Binding> carries_in_, carries_out_, rows_, shared_;
  std::vector<MovingBuffer> moving_;
};

}  // namespace reel::detail::compiler
