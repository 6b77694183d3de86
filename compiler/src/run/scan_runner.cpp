#include "run/scan_runner.h"

#include "run/tasks.h"

namespace reel::detail::compiler {

ScanRunner::ScanRunner(const PlanStep& step, const Program& body, Deadline* deadline)
    : step_(step), frame_(body, deadline) {
  const Plan& plan = body.plan;
  const size_t carry_count = step.scan().shape.carry_count, row_count = step.scan().shape.row_count;
  for (int number = 0; number < std::ssize(plan.buffers); ++number) {
    const Buffer& buffer = plan.buffers[number];
    if (buffer.kind != Buffer::Kind::input) continue;
    const auto k = static_cast<size_t>(*buffer.input);
    (k < carry_count               ? carries_in_
     : k < carry_count + row_count ? rows_
                                   : shared_)
        .push_back({number, k, buffer.bytes()});
  }
  for (size_t k = 0; k < plan.results.size(); ++k) {
    const int number = plan.results[k].view->buffer;
    (k < carry_count ? carries_out_ : rows_)
        .push_back(
            {number, k < carry_count ? k : step.inputs.size() + k, plan.buffers[number].bytes()});
  }
  moving_.resize(rows_.size() + carries_out_.size() + carries_in_.size());
}

// A carry goes to and fro between its output and a spare one, so that the last iteration writes the
// output. Only a loop that ends on a condition may have to copy it there.
void ScanRunner::run(void* const* addresses) {
  const auto [carry_count, row_count, capacity, reverse, end] = step_.scan().shape;
  const int64_t length = end == ScanShape::End::count
                             ? *static_cast<const int64_t*>(addresses[step_.inputs.size() - 1])
                             : capacity;
  const auto address = [&](size_t operand) { return static_cast<char*>(addresses[operand]); };
  const size_t first_output = step_.inputs.size(),
               first_spare = first_output + step_.outputs.size() - carry_count;
  const auto written_in = [&](int64_t iteration, size_t carry) {
    return address((((length - 1 - iteration) & 1) == 0 ? first_output : first_spare) + carry);
  };
  frame_.allocate_workspaces();
  MovingBuffer* last = moving_.data();
  const auto add = [&](int buffer, char* even, char* odd, int64_t stride) {
    last->buffer = buffer;
    last->starts[0] = even;
    last->starts[1] = odd;
    last++->stride = stride;
  };
  for (const auto& [buffer, operand, bytes] : shared_) frame_.bind(buffer, address(operand));
  for (const auto& [buffer, operand, bytes] : rows_) {
    char* const first = address(operand) + (reverse ? (length - 1) * bytes : 0);
    add(buffer, first, first, reverse ? -bytes : bytes);
  }
  for (const auto& [buffer, carry, bytes] : carries_out_)
    add(buffer, written_in(0, carry), written_in(1, carry), 0);
  for (const auto& [buffer, carry, bytes] : carries_in_) frame_.bind(buffer, address(carry));
  const auto read_in = [&](int64_t iteration, size_t carry) {
    return iteration == 0 ? address(carry) : written_in(iteration - 1, carry);
  };
  const bool tests = end == ScanShape::End::condition;
  int64_t iteration = 0;
  for (; tests ? is_true(step_.inputs[0], read_in(iteration, 0)) : iteration < length;
       ++iteration) {
    for (const auto& [buffer, starts, stride] : std::span(moving_.data(), last))
      frame_.move(buffer, starts[iteration & 1] + iteration * stride);
    frame_.run_as_bound();
    if (frame_.has_failed()) return;
    if (iteration > 0) continue;
    for (const auto& [buffer, carry, bytes] : carries_in_)
      add(buffer, written_in(1, carry), written_in(0, carry), 0);
  }
  for (size_t carry = 0; tests && carry < carry_count; ++carry) {
    if (read_in(iteration, carry) != address(first_output + carry))
      copy_row_major(step_.outputs[carry], address(first_output + carry),
                     read_in(iteration, carry));
  }
  frame_.rest();
}

}  // namespace reel::detail::compiler
