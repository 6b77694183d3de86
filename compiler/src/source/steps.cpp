#include "source/steps.h"

#include <algorithm>

#include "core/array.h"

namespace reel::detail::compiler::source {
namespace {

int64_t aligned(int64_t bytes) { return ceil_div(bytes, 64) * 64; }

/// A `long` has at least 32 bits, and holds all offsets.
void require_reach(int64_t bytes) {
  if (bytes > INT32_MAX)
    fail("save_source", "needs tensors and a workspace under 2 GiB, got ", bytes, " bytes");
}

/// A carry goes to and fro between its output and a spare one.
// NOLINTNEXTLINE(misc-no-recursion): as deep as loops are nested
void write_scan(StepWriter& s) {
  const auto [carry_count, row_count, capacity, reverse, end] = s.step.scan().shape;
  const Plan body = finished_for_source(body_of(s.plan, s.step));
  PlanWriter inner(s.library, body);
  const std::string length = end == ScanShape::End::count
                                 ? join("(long)*", s.in(s.step.inputs.size() - 1))
                                 : join(capacity);
  const auto row_of = [&](const std::string& rows, const Layout& one) {
    return join("(", rows, " + ", reverse ? join("(", length, " - 1 - t)") : "t", " * ", one.numel,
                ")");
  };
  std::vector<std::string> outputs, spares;
  for (size_t k = 0; k < carry_count; ++k) {
    const std::string type = type_of(s.step.outputs[k].dtype);
    outputs.push_back(s.out(k));
    spares.push_back(s.out(s.step.outputs.size() - carry_count + k));
    s.line("const ", type, "* now", k, " = ", s.in(k), ";");
    s.line(type, "* next", k, " = ", outputs[k], ";");
  }
  const std::vector<int> uses = use_counts(body);
  for (int number = 0; number < std::ssize(body.buffers); ++number) {
    const Buffer& buffer = body.buffers[number];
    if (buffer.kind != Buffer::Kind::input || uses[number] == 0) continue;
    const auto k = static_cast<size_t>(*buffer.input);
    inner.place(number, k < carry_count               ? join("now", k)
                        : k < carry_count + row_count ? row_of(s.in(k), buffer.layout)
                                                      : s.in(k));
  }
  for (size_t k = 0; k < body.results.size(); ++k) {
    const BufferView& view = *body.results[k].view;
    inner.place(view.buffer, k < carry_count ? join("next", k) : row_of(s.out(k), view));
  }
  const std::string statements = inner.statements_of(0, "    ");
  s.line("unsigned char* const room = ", s.room(inner.room_bytes), ";");
  s.line("(void)room;");
  s.line(end == ScanShape::End::condition ? "while (*now0) {"
                                          : join("for (long t = 0; t < ", length, "; ++t) {"));
  s.add_resolved(statements);
  for (size_t k = 0; k < carry_count; ++k) {
    s.line("now", k, " = next", k, ";");
    s.line("next", k, " = next", k, " == ", outputs[k], " ? ", spares[k], " : ", outputs[k], ";");
  }
  s.line("}");
  for (size_t k = 0; k < carry_count; ++k) {
    if (s.step.outputs[k].numel == 0) s.line("(void)now", k, ";");
    if (s.step.outputs[k].numel > 0)
      s.line("memmove(", outputs[k], ", now", k, ", ", bytes_of(s.step.outputs[k]), ");");
  }
}

// NOLINTNEXTLINE(misc-no-recursion): likewise
void write_step(StepWriter& s) {
  switch (s.step.kind) {
    case PlanStep::Kind::block:
      return write_block(s);
    case PlanStep::Kind::chain:
      return write_chain(s);
    case PlanStep::Kind::scan:
      return write_scan(s);
    case PlanStep::Kind::copy: {
      const std::string target = s.out(), source = s.in(0);
      return s.copy(s.step.outputs[0], target, s.step.inputs[0], source);
    }
    default:
      write_kernel(s);
  }
}

}  // namespace

Plan finished_for_source(Plan plan) {
  plan.is_standalone = true;
  plan.folds_in_chains = false;
  spell_out_updates(plan, INT64_MAX);
  return after_passes(std::move(plan), {fuse_chains, separate_inputs, join_puts, nest_buffers,
                                        plan_memory, expand_copies});
}

PlanWriter::PlanWriter(Library& library, const Plan& plan)
    : library(library),
      plan(plan),
      room_bytes(plan.workspace_bytes[0]),
      addresses_(plan.buffers.size()) {
  require_reach(room_bytes);
  for (const Buffer& buffer : plan.buffers) require_reach(buffer.bytes());
}

std::string PlanWriter::address_of(const BufferView& nested) {
  const BufferView view = plan.outermost(nested);
  const Buffer& buffer = plan.buffers[view.buffer];
  const auto size = static_cast<int64_t>(size_of(view.dtype));
  if (buffer.kind == Buffer::Kind::temporary)
    return join("(room + ", buffer.offset + view.offset, ")");
  std::string& start = addresses_[view.buffer];
  if (buffer.kind == Buffer::Kind::constant && start.empty()) {
    const auto [first, last] =
        buffer.layout.numel > 0 ? extent_of(buffer.layout) : std::pair<int64_t, int64_t>(0, -1);
    const Tensor elements = buffer.layout.dense ? buffer.constant : copy_with_gaps(buffer.constant);
    start = library.constant(view.dtype, {layout_of(elements).as<char>() + first,
                                          static_cast<size_t>(last + 1 - first)});
    if (first != 0) start = join("(", start, " + ", -first / size, ")");
  }
  return view.offset == 0 || view.numel == 0 ? start
                                             : join("(", start, " + ", view.offset / size, ")");
}

// NOLINTNEXTLINE(misc-no-recursion): likewise
std::string PlanWriter::statements_of(size_t segment, const std::string& indent) {
  std::string text;
  for (const PlanStep& step :
       std::ranges::equal_range(plan.steps, segment, {}, &PlanStep::segment)) {
    StepWriter writer(*this, step);
    write_step(writer);
    text += indent + writer.finish();
  }
  return text;
}

StepWriter::StepWriter(PlanWriter& outer, const PlanStep& step)
    : step(step),
      plan(outer.plan),
      library(outer.library),
      dtype((step.is_fused() ? step.chain[0] : step).outputs[0].dtype),
      outer_(outer),
      room_end_(plan.workspace_bytes[0]) {}

std::string StepWriter::parameter(const BufferView& view, bool is_written) {
  const std::string type =
      library.resolved(join(is_written ? "" : "const ", type_of(view.dtype), "*"), dtype);
  const std::string name = join("p", parameter_count_++);
  parameters_ += join(", ", type, " ", name);
  arguments_ += join(", (", type, ")", outer_.address_of(view));
  return name;
}

std::string StepWriter::in(size_t k, const AxisOrder& order) {
  const BufferView& given = step.inputs[k];
  const Layout wanted = in_order(given, order);
  std::string source = in(k);
  if (given.numel == 0 || same_order(given, wanted)) return source;
  std::string copied = scratch(given.dtype, given.numel);
  copy(wanted, copied, given, source);
  return copied;
}

std::string StepWriter::room(int64_t bytes) {
  const std::string name = join("p", parameter_count_++);
  parameters_ += join(", unsigned char* ", name);
  arguments_ += join(", room + ", room_end_);
  room_end_ += aligned(bytes);
  require_reach(room_end_);
  outer_.room_bytes = std::max(outer_.room_bytes, room_end_);
  return name;
}

std::string StepWriter::scratch(DType type, int64_t count) {
  return join("((", type_of(type), "*)", room(count * static_cast<int64_t>(size_of(type))), ")");
}

void StepWriter::add_line(const std::string& text) {
  depth_ -= text.starts_with('}') ? 1 : 0;
  body_ += std::string(2 * static_cast<size_t>(depth_), ' ') + library.resolved(text, dtype) + "\n";
  depth_ += text.ends_with('{') ? 1 : 0;
}

void StepWriter::call(std::string_view name, std::initializer_list<Printable> arguments) {
  std::string text = join("reel_", name, "_T(");
  for (const char* before = ""; const Printable& argument : arguments) {
    text += std::exchange(before, ", ");
    argument.append_to(text);
  }
  checks_values(step.prim, nullptr) ? line("if (", text, ")) return 1;") : line(text, ");");
}

void StepWriter::copy(const Layout& to, const std::string& target, const Layout& from,
                      const std::string& source) {
  const Loops<2> loops = loops_over<2>({&to, &from});
  const int64_t n = loops.inner_size();
  if (to.dtype == from.dtype && loops.depth == 1 && loops.inner_stride(0) == 1 &&
      loops.inner_stride(1) == 1)
    return line("memmove(", target, ", ", source, ", ", bytes_of(to), ");");
  const auto element = [&](int k) {
    return join(k == 0 ? target : source, "[", offset_at(loops, k, loops.depth - 1, "i"), " + j * ",
                loops.inner_stride(k), "]");
  };
  line("for (long i = 0; i < ", to.numel / n, "; ++i) {");
  line("for (long j = 0; j < ", n, "; ++j) ", element(0), " = ",
       converted(element(1), from.dtype, to.dtype), ";");
  line("}");
}

std::string StepWriter::finish() {
  const bool may_fail = !step.is_fused() && checks_values(step.prim, step.callee.get());
  // A parameter may stand for elements that do not exist, or that a routine has no use for.
  std::string unused;
  for (int k = 0; k < parameter_count_; ++k) {
    const std::string name = join("p", k);
    const auto is_use = [&](const char* next) {
      return body_.find(name + next) != std::string::npos;
    };
    if (std::ranges::none_of(std::array{"[", ",", ")", " ", ";"}, is_use))
      unused += join("  (void)", name, ";\n");
  }
  const Layout& made = (step.is_fused() ? step.chain[0] : step).outputs[0];
  const std::string name =
      library.function(join(name_of(step), ": ", made.dtype, " ", shape_of(made)), may_fail,
                       join("(", parameters_.empty() ? "void" : parameters_.substr(2), ") {\n",
                            unused, body_, may_fail ? "  return 0;\n}\n" : "}\n"));
  const std::string call = join(name, "(", arguments_.empty() ? "" : arguments_.substr(2), ")");
  return may_fail ? join("if (", call, ") return 1;\n") : join(call, ";\n");
}

std::string converted(const std::string& value, DType from, DType to) {
  if (from == to) return value;
  if (to == boolean) return join(value, " != 0");
  if (!is_floating(from) || is_floating(to)) return join("(", type_of(to), ")", value);
  return join("(", type_of(to), ")reel_whole_", suffix_of(from), "(", value, ", ",
              to == i64   ? "INT64_MAX"
              : to == i32 ? "INT32_MAX"
                          : "255",
              ")");
}

std::string text_of(const Slide& s) {
  return join("{", s.in, ", ", s.out, ", ", s.kernel, ", ", s.stride, ", ", s.padding, ", ",
              s.dilation, "}");
}

}  // namespace reel::detail::compiler::source
