// Writes the steps of a plan as C. Each becomes a function of its operands, with its sizes as
// constants, and a statement that calls it.
#pragma once

#include <reel/detail/fail.h>

#include "codegen/routine.h"
#include "plan/preparation.h"
#include "source/library.h"

namespace reel::detail::compiler::source {

/// Runs the passes that remain for a plan whose results have been settled.
Plan finished_for_source(Plan plan);

/// The statements of a plan, which find its workspace at `room`.
class PlanWriter {
 public:
  PlanWriter(Library& library, const Plan& plan);

  /// Sets the expression for the first element of an input or a result.
  void place(int buffer, std::string address) { addresses_[buffer] = std::move(address); }
  /// The expression for the first element of a view.
  std::string address_of(const BufferView& view);
  /// Where a step fails, these return 1.
  std::string statements_of(size_t segment, const std::string& indent);

  Library& library;
  const Plan& plan;
  int64_t room_bytes;  // of its workspace, and of the scratch space that follows

 private:
  std::vector<std::string> addresses_;  // by buffer
};

/// The function of one step.
class StepWriter {
 public:
  StepWriter(PlanWriter& outer, const PlanStep& step);

  /// Each of these gives the name of a parameter that points to the first element.
  std::string reads(const BufferView& view) { return parameter(view, false); }
  std::string writes(const BufferView& view) { return parameter(view, true); }
  std::string in(size_t k) { return reads(step.inputs[k]); }
  std::string out(size_t k = 0) { return writes(step.outputs[k]); }
  /// An input that the step may lack.
  std::string in_or_null(size_t k) { return k < step.inputs.size() ? in(k) : "0"; }
  /// Input k with its axes in that order, which takes a copy unless it has that.
  std::string in(size_t k, const AxisOrder& order);
  /// The start of that many bytes of its own.
  std::string room(int64_t bytes);
  std::string scratch(DType dtype, int64_t count);

  /// Adds a line, which is indented by the braces before it.
  template <class... Parts>
  void line(const Parts&... parts) {
    add_line(join(parts...));
  }
  /// Adds a call of `reel_NAME_T`. If the step may fail, so does the function.
  void call(std::string_view name, std::initializer_list<Printable> arguments);
  /// Adds loops that copy and convert a view into another, at those two addresses.
  void copy(const Layout& to, const std::string& target, const Layout& from,
            const std::string& source);
  /// Adds lines that have been resolved.
  void add_resolved(const std::string& lines) { body_ += lines; }
  /// Defines the function, and gives the statement that calls it.
  std::string finish();

  const PlanStep& step;
  const Plan& plan;
  Library& library;
  DType dtype;  // that T stands for in its lines

 private:
  std::string parameter(const BufferView& view, bool is_written);
  void add_line(const std::string& text);

  PlanWriter& outer_;
  std::string parameters_, arguments_, body_;
  int parameter_count_ = 0, depth_ = 1;
  int64_t room_end_;
};

/// The offset of operand k at iteration `i` of the outermost `levels` loops, as an expression. Each
/// step of `i` is `unit` iterations of the last of those.
template <int N>
std::string offset_at(const Loops<N>& loops, int k, int levels, const std::string& i,
                      int64_t unit = 1) {
  std::string offset;
  for (int64_t level = levels - 1, inner = 1; level >= 0; --level, unit = 1) {
    const int64_t size = loops.sizes[level] / unit, stride = loops.strides[k][level] * unit;
    if (size > 1 && stride != 0) {
      offset += join(offset.empty() ? "" : " + ", i, inner > 1 ? join(" / ", inner) : "",
                     level > 0 ? join(" % ", size) : "", stride != 1 ? join(" * ", stride) : "");
    }
    inner *= size;
  }
  return offset.empty() ? "0" : offset;
}

// In routines.cpp.
void write_block(StepWriter& s);
void write_chain(StepWriter& s);
// In products.cpp.
void write_matmul(StepWriter& s);
void write_conv(StepWriter& s);
void write_recurrent(StepWriter& s);
// In kernels.cpp. It refuses a primitive that has no form in C.
void write_kernel(StepWriter& s);

/// The expression for `value`, of one dtype, in another.
std::string converted(const std::string& value, DType from, DType to);
/// The initializer of a `reel_slide`.
std::string text_of(const Slide& slide);

}  // namespace reel::detail::compiler::source
