#include "program/scan_runner.h"

namespace reel::detail {

ScanRunner::ScanRunner(const PlanStep& step, const Program& body) : step_(step), frame_(body) {
  const Plan& plan = body.plan;
  const auto [carry_count, row_count, length, reverse] = step.scan->course;
  for (int number = 0; number < std::ssize(plan.buffers); ++number) {
    const Buffer& buffer = plan.buffers[number];
    if (buffer.kind != Buffer::Kind::input) continue;
    const auto k = static_cast<size_t>(buffer.input);
    (k < carry_count               ? carries_in_
     : k < carry_count + row_count ? rows_
                                   : shared_)
        .push_back({number, k, buffer.bytes()});
  }
  for (size_t k = 0; k < plan.results.size(); ++k) {
    const int number = plan.results[k].place.buffer;
    (k < carry_count ? carries_out_ : rows_)
        .push_back(
            {number, k < carry_count ? k : step.inputs.size() + k, plan.buffers[number].bytes()});
  }
  courses_.reserve(carries_in_.size() + carries_out_.size() + rows_.size());
}

// A carry goes to and fro between its output and a spare one, so that the last round writes the
// output.
void ScanRunner::run(void* const* addresses) {
  const auto [carry_count, row_count, length, reverse] = step_.scan->course;
  const auto address = [&](size_t operand) { return static_cast<char*>(addresses[operand]); };
  const size_t first_output = step_.inputs.size(),
               first_spare = first_output + step_.outputs.size() - carry_count;
  const auto written_in = [&](int64_t round, size_t carry) {
    return address(((length - 1 - round) % 2 == 0 ? first_output : first_spare) + carry);
  };
  frame_.allocate_workspaces();
  courses_.clear();
  for (const auto& [buffer, operand, bytes] : shared_) frame_.bind(buffer, address(operand));
  for (const auto& [buffer, operand, bytes] : rows_) {
    char* const first = address(operand) + (reverse ? (length - 1) * bytes : 0);
    courses_.push_back({buffer, {first, first}, reverse ? -bytes : bytes});
  }
  for (const auto& [buffer, carry, bytes] : carries_out_)
    courses_.push_back({buffer, {written_in(0, carry), written_in(1, carry)}, 0});
  for (const auto& [buffer, carry, bytes] : carries_in_) frame_.bind(buffer, address(carry));
  for (int64_t round = 0; round < length; ++round) {
    for (const auto& [buffer, starts, stride] : courses_)
      frame_.move(buffer, starts[round & 1] + round * stride);
    frame_.run_as_bound();
    if (round > 0) continue;
    for (const auto& [buffer, carry, bytes] : carries_in_)
      courses_.push_back({buffer, {written_in(1, carry), written_in(0, carry)}, 0});
  }
  frame_.rest();
}

}  // namespace reel::detail
