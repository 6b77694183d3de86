// The printer and the verifier of plans. Where assertions are on, a plan is verified after each
// pass.
//
//     b0: input 0, f32 [8]
//     b1: temporary at 0, f32 [8]
//     b1 = exp b0
#include <reel/detail/fail.h>

#include <algorithm>
#include <map>
#include <set>

#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

std::string text_of(const BufferView& view) {
  return join(" b", view.buffer, view.offset != 0 ? join("+", view.offset) : "");
}

std::string text_of(const PlanStep& step, const std::string& indent) {
  std::string text = indent;
  for (const BufferView& output : step.outputs) text += text_of(output);
  text += step.is_fused() ? (step.kind == PlanStep::Kind::block ? " block" : " chain")
                          : join(" = ", step.kind == PlanStep::Kind::copy ? "copy"
                                        : step.bands                      ? "bands"
                                                                          : about(step.prim).name);
  for (const BufferView& input : step.inputs) text += text_of(input);
  text += "\n";
  for (const PlanStep& member : step.chain) text += text_of(member, indent + "  ");
  if (step.bands)
    text += join(indent, " ", step.bands->count, " times:\n", to_text(step.bands->body));
  return text;
}

class PlanVerifier {
 public:
  explicit PlanVerifier(const Plan& plan) : plan_(plan), lives_(plan.buffers.size()) {
    for (size_t segment = 0; const PlanStep& step : plan.steps) {
      expect(step.segment >= std::exchange(segment, step.segment), "segments go back at ",
             name_of(step));
      check(step);
      ++at_;
    }
    each_outward_view(plan, [&](const BufferView& view) { read(view); });
    if (plan.has_offsets && !flaw) check_overlaps();
  }

  std::optional<std::string> flaw;

 private:
  /// The steps that first write a buffer and last use it.
  struct Life {
    std::optional<size_t> first;
    size_t last = 0;
  };

  bool expect(bool holds, const auto&... words) {
    if (!holds && !flaw) flaw = join(words...);
    return holds;
  }

  /// The buffer that holds the memory of a view, if the view lies within it.
  std::optional<int> owner_of(const BufferView& nested) {
    if (!expect(nested.buffer >= 0 && nested.buffer < std::ssize(plan_.buffers), "there is no b",
                nested.buffer) ||
        nested.numel == 0)
      return {};
    const BufferView view = plan_.outermost(nested);
    const auto [first, last] = extent_of(view);
    const auto [least, most] = extent_of(plan_.buffers[view.buffer].layout);
    expect(view.offset + first >= least && view.offset + last <= most, "a view of b", nested.buffer,
           " reaches outside of it");
    return view.buffer;
  }

  void read(const BufferView& view) {
    const std::optional<int> owner = owner_of(view);
    if (!owner) return;
    const Buffer& buffer = plan_.buffers[*owner];
    const bool is_given = buffer.kind == Buffer::Kind::input || buffer.constant.defined();
    expect(is_given || lives_[*owner].first, "b", view.buffer, " is read before it is written");
    expect(buffer.kind != Buffer::Kind::unstored || lives_[*owner].first == at_, "b", view.buffer,
           " is read outside of its chain");
    expect(!hidden_.contains(view.buffer), "b", view.buffer, " is read outside of its epilogue");
    lives_[*owner].last = at_;
  }

  void check(const PlanStep& step) {
    using enum PlanStep::Kind;
    expect(step.is_fused() == step.outputs.empty() &&
               (step.is_fused() || step.kind == product_with_epilogue) != step.chain.empty() &&
               (step.kind == scan || step.kind == call) == (step.callee != nullptr) &&
               (step.kind == bands) == (step.bands != nullptr) &&
               (step.is_fused() || (step.kind == copy) == (step.prim == Prim::convert)),
           "step ", at_, " is not what its kind says");
    expect(!step.shares_launch || (at_ > 0 && teams_of(step) && teams_of(plan_.steps[at_ - 1])),
           "step ", at_, " shares a launch that is not generated");
    for (const BufferView& input : step.inputs) read(input);
    for (const BufferView& output : step.outputs) {
      const std::optional<int> owner = owner_of(output);
      if (!owner) continue;
      const Buffer::Kind kind = plan_.buffers[*owner].kind;
      expect(kind != Buffer::Kind::input && kind != Buffer::Kind::constant, "b", output.buffer,
             " is given, and is written");
      lives_[*owner] = {lives_[*owner].first.value_or(at_), at_};
    }
    for (const PlanStep& member : step.chain) check(member);
    if (step.hides_product) hidden_.insert(step.outputs[0].buffer);
    if (step.bands) check_bands(step);
  }

  void check_bands(const PlanStep& step) {
    const auto& [body, count, strides] = *step.bands;
    const std::optional<std::string> inner = flaw_of(body);
    expect(!inner, "in the bands of step ", at_, ", ", inner.value_or(""));
    if (!expect(body.results.size() == step.outputs.size(), "the bands of step ", at_,
                " give other results than it has"))
      return;
    for (const Buffer& buffer : body.buffers) {
      if (buffer.kind != Buffer::Kind::input) continue;
      const BufferView& whole = step.inputs[*buffer.input];
      read({buffer.layout, whole.buffer, whole.offset + (count - 1) * strides[*buffer.input]});
    }
    for (size_t k = 0, at = step.inputs.size(); k < step.outputs.size(); ++k, ++at) {
      const int64_t bytes = body.buffers[body.results[k].view->buffer].bytes();
      expect(plan_.buffers[step.outputs[k].buffer].bytes() ==
                     (at < strides.size() ? count : 1) * bytes &&
                 (at >= strides.size() || strides[at] == bytes),
             "the bands of step ", at_, " do not cover b", step.outputs[k].buffer);
    }
  }

  // A step may write its result over an input that it is the last to read.
  void check_overlaps() {
    std::multimap<size_t, int> by_birth;
    for (int buffer = 0; buffer < std::ssize(lives_); ++buffer) {
      if (plan_.buffers[buffer].kind == Buffer::Kind::temporary && lives_[buffer].first)
        by_birth.emplace(*lives_[buffer].first, buffer);
    }
    std::map<int64_t, int> latest[2];  // the last buffer at each offset, on the CPU and on the GPU
    for (const auto& [birth, number] : by_birth) {
      const Buffer& buffer = plan_.buffers[number];
      const int device = buffer.layout.device < 0 ? 0 : 1;
      const int64_t end = buffer.offset + buffer.bytes();
      expect(end <= plan_.workspace_bytes[device], "b", number,
             " reaches outside of the workspace");
      auto other = latest[device].lower_bound(buffer.offset);
      if (other != latest[device].begin() &&
          std::prev(other)->first + plan_.buffers[std::prev(other)->second].bytes() > buffer.offset)
        --other;
      for (; other != latest[device].end() && other->first < end;
           other = latest[device].erase(other))
        expect(lives_[other->second].last <= birth, "b", number, " overlaps b", other->second,
               ", which is still in use");
      latest[device].emplace(buffer.offset, number);
    }
  }

  const Plan& plan_;
  std::vector<Life> lives_;  // by buffer
  std::set<int> hidden_;     // the products so far that are not stored
  size_t at_ = 0;
};

}  // namespace

std::string to_text(const Plan& plan) {
  constexpr const char* kinds[] = {"temporary", "part", "unstored", "input", "constant", "result"};
  std::string text;
  for (size_t number = 0; const Buffer& buffer : plan.buffers) {
    text += join("b", number++, ": ", kinds[static_cast<size_t>(buffer.kind)],
                 buffer.input ? join(" ", *buffer.input) : "",
                 buffer.host ? join(" of b", *buffer.host) : "",
                 buffer.host || (plan.has_offsets && buffer.kind == Buffer::Kind::temporary)
                     ? join(" at ", buffer.offset)
                     : "",
                 ", ", buffer.layout.dtype, " ", shape_of(buffer.layout), "\n");
  }
  for (size_t segment = 0; const PlanStep& step : plan.steps) {
    if (std::exchange(segment, step.segment) != step.segment)
      text += join("segment ", segment, "\n");
    text += text_of(step, "").substr(1);
  }
  for (const Plan::Result& result : plan.results)
    text += join("result", result.view ? text_of(*result.view) : " undefined", "\n");
  return text;
}

std::optional<std::string> flaw_of(const Plan& plan) { return PlanVerifier(plan).flaw; }

}  // namespace reel::detail::compiler
