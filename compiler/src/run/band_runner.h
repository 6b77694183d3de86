// Runs the program of one band of samples for each band, and adds up their terms.
//
// Threads take neighbouring bands at the same time, each with a frame of its own. The terms are
// then added in the order of the bands, so no result depends on the number of threads.
#pragma once

#include <deque>

#include "run/program.h"

namespace reel::detail::compiler {

class BandRunner {
 public:
  BandRunner(const PlanStep& step, const Program& body, const Frame& outer);

  /// `addresses` are those of the step's inputs, and then of its outputs.
  void run(void* const* addresses);

 private:
  /// A buffer of the body, and the step's operand that it stands for.
  struct Binding {
    int buffer;
    size_t operand;
    int64_t bytes;  // from one band to the next, or to a term among those of a band
  };

  void add_terms(void* const* addresses, const char* terms) const;

  const PlanStep& step_;
  const Program& body_;
  const Frame& outer_;
  std::vector<Binding> moving_, totals_;
  int64_t term_bytes_ = 0;
  std::vector<const Tensor*> tensors_;  // by input, for those of the outer call
  std::deque<Frame> frames_;
};

}  // namespace reel::detail::compiler
