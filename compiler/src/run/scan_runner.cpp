#include "run/scan_runner.h"

namespace reel::detail::compiler {

ScanRunner::ScanRunner(const PlanStep& step, const Program& body) : step_(step), frame_(body) {
  const Plan& plan = body.plan;
  const auto [carry_count, row_count, length, reverse] = step.scan->shape;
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
  moving_.reserve(carries_in_.size() + carries_out_.size() + rows_.size());
}

// A carry goes to and fro between its output and a spare one, so that the last iteration writes the
// output.
void ScanRunner::run(void* const* addresses) {
  const auto [carry_count, row_count, length, reverse] = step_.scan->shape;
  const auto address = [&](size_t operand) { return static_cast<char*>(addresses[operand]); };
  const size_t first_output = step_.inputs.size(),
               first_spare = first_output + step_.outputs.size() - carry_count;
  const auto written_in = [&](int64_t iteration, size_t carry) {
    return address(((length - 1 - iteration) % 2 == 0 ? first_output : first_spare) + carry);
  };
  frame_.allocate_workspaces();
  moving_.clear();
  for (const auto& [buffer, operand, bytes] : shared_) frame_.bind(buffer, address(operand));
  for (const auto& [buffer, operand, bytes] : rows_) {
    char* const first = address(operand) + (reverse ? (length - 1) * bytes : 0);
    moving_.push_back({buffer, {first, first}, reverse ? -bytes : bytes});
  }
  for (const auto& [buffer, carry, bytes] : carries_out_)
    moving_.push_back({buffer, {written_in(0, carry), written_in(1, carry)}, 0});
  for (const auto& [buffer, carry, bytes] : carries_in_) frame_.bind(buffer, address(carry));
  for (int64_t iteration = 0; iteration < length; ++iteration) {
    for (const auto& [buffer, starts, stride] : moving_)
      frame_.move(buffer, starts[iteration & 1] + iteration * stride);
    frame_.run_as_bound();
    if (iteration > 0) continue;
    for (const auto& [buffer, carry, bytes] : carries_in_)
      moving_.push_back({buffer, {written_in(1, carry), written_in(0, carry)}, 0});
  }
  frame_.rest();
}

}  // namespace reel::detail::compiler
