// safetensors: the header's length in 8 bytes, a JSON header, then all elements with no gaps.
#include <reel/internal/system.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/formats.h"
#include "io/replacement.h"
#include "io/safetensors_header.h"

namespace reel::detail {

using nlohmann::json;
using namespace safetensors;

Metadata read_safetensors_metadata(const std::filesystem::path& path) {
  FileSource file("load_metadata", path);
  return read_metadata(file);
}

StateDict read_safetensors(const std::filesystem::path& path) {
  FileSource file("load", path);
  return read_safetensors_from(file);
}

StateDict read_safetensors_from(SizedSource& file) {
  std::vector<Item> items = read_items(file);
  std::ranges::sort(items, {}, &Item::offsets);
  StateDict tensors;
  for (uint64_t next = 0; const auto& [name, stored, shape, offsets] : items) {
    if (offsets != std::pair(next, next + file.bytes_of(shape, stored))) {
      file.refuse("has a damaged header: the offsets of \"", name,
                  "\" do not fit its shape and its neighbours");
    }
    if (!tensors.emplace(name, file.read_tensor(join("\"", name, "\""), shape, stored)).second)
      file.refuse("holds \"", name, "\" twice");
    next = offsets.second;
  }
  if (file.remaining() != 0) file.refuse("has more data than its header announces");
  return tensors;
}

void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const Metadata& metadata) {
  if (tensors.contains(metadata_key)) fail("save", "the name ", metadata_key, " is reserved");
  // The widest elements first, so that each tensor is aligned for a reader that maps the file.
  std::vector<std::pair<std::string, Tensor>> ordered;
  for (const size_t width : {8, 4, 1}) {
    std::ranges::copy_if(tensors, std::back_inserter(ordered),
                         [&](const auto& each) { return size_of(each.second.dtype()) == width; });
  }
  json header = json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  for (size_t start = 0; const auto& [name, tensor] : ordered) {
    const size_t end = start + static_cast<size_t>(tensor.numel()) * size_of(tensor.dtype());
    const Shape shape = tensor.shape();
    header[name] = {{"dtype", types[static_cast<size_t>(tensor.dtype())].first},
                    {"shape", std::vector(shape.begin(), shape.end())},
                    {"data_offsets", {std::exchange(start, end), end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::type_error&) {
    fail("save", "names and metadata in ", utf8_of(path), " must be valid UTF-8");
  }
  text.append(-text.size() % 8, ' ');
  const uint64_t length = text.size();
  if (length > longest_header)
    fail("save", "the header of ", utf8_of(path), " would be over ", longest_header, " bytes");
  Replacement file("save", path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(text);
  for (const auto& [name, tensor] : ordered) file.write(HostBytes(tensor).view());
  file.commit();
}

}  // namespace reel::detail
