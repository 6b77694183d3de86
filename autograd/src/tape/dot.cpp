#include <reel/detail/fail.h>
#include <reel/grad.h>
#include <reel/internal/variable_state.h>

#include <unordered_map>

#include "tape/entry.h"

namespace reel {
namespace {

using namespace detail;

/// In a DOT label a backslash starts an escape and an ampersand an entity.
std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    const bool is_control = static_cast<unsigned char>(c) < ' ';
    result += c == '&' ? "&amp;" : c == '\n' ? "\\n" : std::string(1, is_control ? ' ' : c);
  }
  return result + '"';
}

std::string described(const Tensor& tensor) { return join(tensor.dtype(), " ", tensor.shape()); }

std::string attributes_of(const Entry& entry) {
  std::string label = entry.kind == Entry::Kind::primitive ? about(entry.prim).name : entry.name();
  if (entry.kind != Entry::Kind::leaf) return "label=" + quoted(label);
  if (const auto owner = entry.payload<LeafOwner>().lock()) {
    label += "\n" + described(owner->value.get());
  }
  return "label=" + quoted(label) + ", shape=ellipse";
}

}  // namespace

std::string to_dot(const Tensor& tensor) {
  require_defined("to_dot", tensor);
  std::string text =
      join("digraph tape {\n  node [shape=box];\n  result [label=", quoted(described(tensor)),
           ", shape=plaintext];\n");
  const std::vector<Entry*> entries = entries_behind(tensor);
  std::unordered_map<const Entry*, size_t> numbers;
  for (const Entry* entry : entries) {
    text += join("  n", numbers.size(), " [", attributes_of(*entry), "];\n");
    numbers.emplace(entry, numbers.size());
  }
  if (!entries.empty()) text += "  n0 -> result;\n";
  for (Entry* entry : entries) {
    for (const Tensor& input : std::span(entry->inputs(), entry->input_count)) {
      if (!input.requires_grad()) continue;
      text += join("  n", numbers[entry_of(input)], " -> n", numbers[entry]);
      text +=
          input.defined() ? join(" [label=", quoted("saved " + described(input)), "];\n") : ";\n";
    }
  }
  return text + "}\n";
}

}  // namespace reel
