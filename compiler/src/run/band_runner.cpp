#include "run/band_runner.h"

#include <reel/detail/thread_state.h>
#include <reel/internal/scratch.h>

#include "core/thread_pool.h"
#include "cpu/simd/table.h"

namespace reel::detail::compiler {

BandRunner::BandRunner(const PlanStep& step, const Program& body, const Frame& outer)
    : step_(step), body_(body), outer_(outer), tensors_(step.inputs.size()) {
  const Plan& plan = body.plan;
  const std::vector<int64_t>& strides = step.bands->strides;
  for (int number = 0; number < std::ssize(plan.buffers); ++number) {
    if (plan.buffers[number].kind != Buffer::Kind::input) continue;
    const auto operand = static_cast<size_t>(*plan.buffers[number].input);
    moving_.push_back({number, operand, strides[operand]});
  }
  for (size_t operand = step.inputs.size(); const Plan::Result& result : plan.results) {
    const int number = result.view->buffer;
    if (operand < strides.size()) {
      moving_.push_back({number, operand, strides[operand]});
    } else {
      totals_.push_back({number, operand, term_bytes_});
      term_bytes_ += ceil_div(plan.buffers[number].bytes(), 64) * 64;
    }
    ++operand;
  }
}

void BandRunner::add_terms(void* const* addresses, const char* terms) const {
  const auto count = std::ssize(totals_);
  const double nanoseconds =
      0.05 * static_cast<double>(term_bytes_) / static_cast<double>(std::max<int64_t>(count, 1));
  parallel_for(count, nanoseconds, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      const auto& [buffer, operand, offset] = totals_[k];
      const Layout& term = body_.plan.buffers[buffer].layout;
      with_real(term.dtype, [&, at = terms + offset, to = addresses[operand]]<class T>(T) {
        host::real_loops<T>(host::simd())
            .add_scaled(static_cast<T*>(to), static_cast<T*>(to), 1, reinterpret_cast<const T*>(at),
                        term.numel);
      });
    }
  });
}

void BandRunner::run(void* const* addresses) {
  const int64_t count = step_.bands->count, threads = num_threads();
  // Far more threads than bands do better inside the kernels. A profiler sees only its own thread.
  const int64_t together = modes.timings || threads > 2 * count ? 1 : std::min(threads, count);
  while (std::ssize(frames_) < together) frames_.emplace_back(body_);
  for (size_t k = 0; k < tensors_.size(); ++k) {
    const Buffer& buffer = outer_.program().plan.buffers[step_.inputs[k].buffer];
    if (buffer.kind == Buffer::Kind::input) tensors_[k] = &outer_.input(*buffer.input);
  }
  for (int64_t k = 0; k < together; ++k) frames_[k].allocate_workspaces();
  const Scratch<char> terms(together * term_bytes_);

  for (int64_t first = 0; first < count; first += together) {
    const int64_t bands = std::min(together, count - first);
    constexpr double long_enough = 1e5;  // nanoseconds, for a task of its own
    parallel_for(bands, long_enough, [&](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) {
        Frame& frame = frames_[k];
        frame.inputs_ = tensors_.data();
        for (const auto& [buffer, operand, stride] : moving_)
          frame.bind(buffer, static_cast<char*>(addresses[operand]) + (first + k) * stride);
        // The terms of the first band start the totals.
        for (const auto& [buffer, operand, offset] : totals_)
          frame.bind(buffer,
                     first + k == 0 ? addresses[operand] : &terms[k * term_bytes_ + offset]);
        frame.run_as_bound();
      }
    });
    for (int64_t k = first == 0 ? 1 : 0; k < bands; ++k)
      add_terms(addresses, terms.data() + k * term_bytes_);
  }
  for (Frame& frame : frames_) frame.rest();
}

}  // namespace reel::detail::compiler
