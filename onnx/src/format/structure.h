// How the messages of onnx.proto nest, for the passes that go over a file before it is parsed.
#pragma once

#include <reel/internal/source.h>

#include "format/messages.h"

namespace reel::detail::onnx {

enum class Part : uint8_t {
  model,
  graph,
  function,
  node,
  attribute,
  tensor,
  info,
  type,
  array,
  shape
};

/// What a field holds, if that is a message with lists of its own.
inline std::optional<Part> nested_part(Part message, uint32_t tag) {
  constexpr std::tuple<Part, uint32_t, Part> nested_parts[] = {
      {Part::graph, 1, Part::node},         {Part::node, 5, Part::attribute},
      {Part::attribute, 5, Part::tensor},   {Part::attribute, 6, Part::graph},
      {Part::graph, 5, Part::tensor},       {Part::graph, 11, Part::info},
      {Part::graph, 12, Part::info},        {Part::graph, 13, Part::info},
      {Part::info, 2, Part::type},          {Part::type, 1, Part::array},
      {Part::array, 2, Part::shape},        {Part::model, 7, Part::graph},
      {Part::model, 25, Part::function},    {Part::function, 7, Part::node},
      {Part::function, 11, Part::attribute}};
  for (const auto& [outer, field, inner] : nested_parts) {
    if (outer == message && field == tag) return inner;
  }
  return {};
}

inline constexpr size_t most_entries = size_t{1} << 23;
[[noreturn]] inline void refuse_entries() {
  refuse("it has over ", most_entries, " names and messages");
}
[[noreturn]] inline void refuse_nesting() {
  refuse("its graphs nest over ", deepest_nesting, " deep");
}

/// The bytes of the model in a file. In place of its elements, a large tensor has these two fields:
/// how far from the end of the file they start, and their length.
std::string skimmed_model(FileSource& file);
inline constexpr uint32_t skipped_from_field = 1000, skipped_length_field = 1001;

}  // namespace reel::detail::onnx
