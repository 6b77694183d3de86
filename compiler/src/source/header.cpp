// Writes a standalone function as one header of C.
//
// `run` goes through the segments of the plan with `goto`. The steps write their results into the
// workspace, and the last segment copies those out once nothing can fail.
#include <reel/version.h>

#include <algorithm>

#include "core/array.h"
#include "source/steps.h"

namespace reel::detail::compiler {
namespace source {
namespace {

/// The text takes over three times as much.
constexpr int64_t most_constant_bytes = int64_t{256} << 20;

constexpr const char* start_of_silence =
    R"(/* GCC warns of whole vectors on paths that small sizes never take. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Warray-bounds"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif

)";
constexpr const char* end_of_silence = R"(
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif
)";

/// Any bytes, as a literal that has no trigraph and can end no comment.
std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = byte >= ' ' && byte <= '~' && c != '"' && c != '\\' && c != '?';
    literal += is_plain ? std::string(1, c) : join("\\", byte >> 6, byte >> 3 & 7, byte & 7);
  }
  return literal + "\"";
}

void require_few_constants(const Standalone& function) {
  int64_t bytes = 0;
  const auto add = [&](const Tensor& x) {
    if (!x.defined() || x.empty()) return;
    const auto [first, last] = extent_of(layout_of(x));
    bytes += last + 1 - first;
  };
  std::ranges::for_each(function.weights, add);
  std::ranges::for_each(function.states, add);
  std::ranges::for_each(function.graph.values, add, &Graph::Value::constant);
  if (bytes > most_constant_bytes)
    fail("save_source", "takes at most 256 MiB of Variables and constants, got ", bytes, " bytes");
}

Plan plan_with_constant_weights(Standalone& function) {
  const Tensors prepared = Preparation(function, true).run(function.weights);
  Graph& graph = function.graph;
  const size_t first = graph.inputs.size() - prepared.size();
  for (size_t k = 0; k < prepared.size(); ++k)
    graph.values[*graph.inputs[first + k]].constant = prepared[k];
  graph.inputs.resize(first);
  return finished_for_source(after_passes(simplified(std::move(graph)), {settle_rows}));
}

class HeaderWriter {
 public:
  HeaderWriter(Standalone function, const std::string& name)
      : function_(std::move(function)),
        plan_(plan_with_constant_weights(function_)),
        name_(name),
        library_(name),
        writer_(library_, plan_) {
    for (int number = 0; number < std::ssize(plan_.buffers); ++number) {
      const Buffer& buffer = plan_.buffers[number];
      if (buffer.kind == Buffer::Kind::input) writer_.place(number, name_of_input(*buffer.input));
    }
  }

  std::string text(const std::map<std::string, std::vector<std::string>>& labels) {
    std::string run;
    for (size_t segment = 0; segment < plan_.segments.size(); ++segment)
      run += statements_of(segment);
    const std::string start = start_of_run(), reset = reset_function();
    std::string text = join(declarations(), start_of_silence, library_.definitions(), reset, start,
                            run, "}\n", end_of_silence);
    for (const auto& [key, texts] : labels) {
      const std::string function = join(name_, "_", key);
      if (std::ranges::any_of(std::array{"(", " ", ";", "["}, [&](const char* next) {
            return text.find(function + next) != text.npos;
          }))
        fail("save_source", "the header needs the name ", function,
             " itself; choose another key of labels");
      text += join("\nstatic inline const char* ", function, "(int k) {\n  switch (k) {\n");
      for (size_t k = 0; k < texts.size(); ++k)
        text += join("    case ", k, ": return ", string_literal(texts[k]), ";\n");
      text += "    default: return 0;\n  }\n}\n";
    }
    return text + "\n#endif\n";
  }

 private:
  [[nodiscard]] std::string name_of_input(size_t position) const {
    const size_t first_state = function_.arguments.size();
    return position < first_state ? join("input", position)
                                  : join("state->variable", position - first_state);
  }

  /// Calls `visit` with the name, the layout and the qualifier of each array that `run` takes.
  void each_array(const auto& visit) const {
    for (size_t k = 0; const Layout& x : function_.arguments)
      visit(join("input", k++), x, "const ");
    for (size_t k = 0; const Layout& x : function_.outputs) visit(join("output", k++), x, "");
  }

  [[nodiscard]] std::string signature() const {
    std::string text = join("static inline int ", name_, "_run(", name_, "_state* state");
    each_array([&](const std::string& name, const Layout& x, const char* qualifier) {
      text += join(", ", qualifier, plain_type_of(x.dtype), "* ", name);
    });
    return text + ")";
  }

  [[nodiscard]] std::string declarations() const {
    std::string text = join("/* Written by reel " REEL_VERSION_STRING
                            ". It is C99 and C++, and needs only the math library. */\n",
                            "#ifndef ", name_, "_INCLUDED\n#define ", name_, "_INCLUDED\n\n",
                            "#include <math.h>\n#include <stdint.h>\n#include <string.h>\n\n",
                            "/* The number of elements in each array. All are row-major. */\n");
    each_array([&](const std::string& name, const Layout& x, const char* /*qualifier*/) {
      text += join("#define ", name_, "_", name, "_size ", x.numel, " /* ", shape_of(x), " */\n");
    });
    text +=
        "\n/* All that calls change. One thread at a time may use it, and a copy goes on alike. "
        "*/\ntypedef struct {\n";
    for (size_t k = 0; const Tensor& state : function_.states) {
      text += join("  ", plain_type_of(state.dtype()), " variable", k++, "[",
                   std::max<int64_t>(state.numel(), 1), "]; /* ", state.shape(), " */\n");
    }
    return join(
        text, "  unsigned char workspace[", result_bytes_ + writer_.room_bytes + 64, "];\n} ",
        name_, "_state;\n\n",
        "/* Sets the state to the values that it had when it was saved. Call this first. */\n",
        "static inline void ", name_, "_reset(", name_, "_state* state);\n",
        "/* Returns 0, or else a check has failed, and neither the state nor an output has "
        "changed. */\n",
        signature(), ";\n\n");
  }

  std::string reset_function() {
    std::string text =
        join("static inline void ", name_, "_reset(", name_, "_state* state) {\n  (void)state;\n");
    for (size_t k = 0; k < function_.states.size(); ++k) {
      const Layout& x = layout_of(function_.states[k]);
      const std::string_view bytes(x.as<char>(), static_cast<size_t>(bytes_of(x)));
      const bool is_zero = bytes.find_first_not_of('\0') == bytes.npos;
      text += join(is_zero ? "  memset" : "  memcpy", "(state->variable", k, ", ",
                   is_zero ? "0" : library_.constant(x.dtype, bytes), ", sizeof state->variable", k,
                   ");\n");
    }
    return text + "}\n\n";
  }

  [[nodiscard]] std::string start_of_run() const {
    std::string text =
        join(signature(), " {\n",
             "  unsigned char* const results = state->workspace + (0 - "
             "(uintptr_t)state->workspace) % 64;\n",
             "  unsigned char* const room = results + ", result_bytes_, ";\n  (void)room;\n");
    each_array([&](const std::string& name, const Layout& /*x*/, const char* /*qualifier*/) {
      text += join("  (void)", name, ";\n");
    });
    return text;
  }

  /// Gives each result of a last segment its memory. Returns the statements that copy them out.
  std::string place_results(size_t segment) {
    std::string copies;
    bool has_results = false;
    int64_t offset = 0, outputs = 0;
    for (const auto& [view, own_segment, replaces] : plan_.results) {
      if (own_segment != segment) continue;
      has_results = true;
      const std::string target = replaces ? name_of_input(*replaces) : join("output", outputs++);
      if (plan_.buffers[view->buffer].input || view->numel == 0) {
        writer_.place(view->buffer, target);
        continue;
      }
      const std::string own =
          library_.resolved(join("((T*)(results + ", offset, "))"), view->dtype);
      writer_.place(view->buffer, own);
      copies += join("  memcpy(", target, ", ", own, ", ", bytes_of(*view), ");\n");
      offset += ceil_div(bytes_of(*view), 64) * 64;
    }
    result_bytes_ = std::max(result_bytes_, offset);
    return has_results ? copies + "  return 0;\n" : "  return 1;\n";
  }

  std::string statements_of(size_t segment) {
    const Plan::Segment& part = plan_.segments[segment];
    std::string end;
    if (part.condition) {
      end = join(library_.resolved("  if (*(const T*)", part.condition->dtype),
                 writer_.address_of(*part.condition), " != 0) goto segment", *part.next[1],
                 ";\n  goto segment", *part.next[0], ";\n");
    } else {
      end = place_results(segment);
    }
    return join(segment > 0 ? join("segment", segment, ":\n") : "",
                writer_.statements_of(segment, "  "), end);
  }

  Standalone function_;
  Plan plan_;
  std::string name_;
  Library library_;
  PlanWriter writer_;
  int64_t result_bytes_ = 0;
};

}  // namespace
}  // namespace source

std::string source_of(Standalone function, const std::string& name,
                      const std::map<std::string, std::vector<std::string>>& labels) {
  source::require_few_constants(function);
  return source::HeaderWriter(std::move(function), name).text(labels);
}

}  // namespace reel::detail::compiler
