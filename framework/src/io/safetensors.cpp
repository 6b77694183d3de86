// safetensors: the header's length in 8 bytes, a JSON header, then all elements with no gaps.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/formats.h"
#include "io/replacement.h"

namespace reel {
namespace detail {
namespace {

using nlohmann::json;

constexpr const char* metadata_key = "__metadata__";
constexpr size_t longest_header = 100'000'000;  // as the format sets it
constexpr int deepest_header = 32;              // the format needs 3

/// The first six are in the order of DType.
constexpr std::pair<std::string_view, StoredType> types[] = {
    {"BOOL", {'b', 1}}, {"U8", {'u', 1}},  {"I32", {'i', 4}},  {"I64", {'i', 8}}, {"F32", {'f', 4}},
    {"F64", {'f', 8}},  {"F16", {'f', 2}}, {"BF16", {'h', 2}}, {"I8", {'i', 1}},  {"I16", {'i', 2}},
    {"U16", {'u', 2}},  {"U32", {'u', 4}}, {"U64", {'u', 8}}};

struct Item {
  std::string name;
  StoredType stored;
  Shape shape;
  std::pair<size_t, size_t> offsets;
};

/// Checked before parsing, since each "[" of a hostile header would take some 60 bytes.
bool is_shallow(std::string_view text) {
  bool in_string = false;
  int depth = 0;
  for (size_t at = 0; at < text.size() && depth <= deepest_header; ++at) {
    const char c = text[at];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++at;
    if (!in_string) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth <= deepest_header;
}

json read_header(FileSource& file) {
  const std::string start = file.read_text("the header's length", 8);
  const uint64_t length = unsigned_from(start.data(), 8, false);
  if (length > longest_header) {
    file.refuse("is not a safetensors file: it does not start with the length of a header",
                start.starts_with("PK") ? "; it is a ZIP archive, as torch.save writes"
                                        : ", which is at most 100 MB");
  }
  const std::string text = file.read_text("the header", length);
  if (!is_shallow(text))
    file.refuse("has a header that is nested more than ", deepest_header, " deep");
  json header = json::parse(text, nullptr, false);
  if (!header.is_object()) file.refuse("has a damaged header: it is no JSON object");
  return header;
}

bool is_size_list(const json& list) {
  return list.is_array() && std::ranges::all_of(list, [](const json& size) {
           return size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX;
         });
}

Item item_of(const FileSource& file, const std::string& name, const json& entry) {
  const auto field = [&](const char* key) -> const json& {
    if (!entry.contains(key)) file.refuse("has a damaged header: \"", name, "\" has no ", key);
    return entry[key];
  };
  const json &dtype = field("dtype"), &shape = field("shape"), &offsets = field("data_offsets");
  if (!dtype.is_string() || !is_size_list(shape) || !is_size_list(offsets) || offsets.size() != 2) {
    file.refuse("has a damaged header: \"", name, "\" has no valid dtype, shape and data_offsets");
  }
  const auto type_name = dtype.get<std::string>();
  const auto* type =
      std::ranges::find_if(types, [&](const auto& each) { return each.first == type_name; });
  if (type == std::end(types))
    file.refuse("holds \"", name, "\" as ", type_name, ", which does not load");
  if (shape.size() > max_rank)
    file.refuse("holds \"", name, "\" of rank ", shape.size(), "; the limit is ", max_rank);
  return {name, type->second, shape.get<std::vector<int64_t>>(), {offsets[0], offsets[1]}};
}

}  // namespace

StateDict read_safetensors(const std::filesystem::path& path) {
  FileSource file("load", path);
  const json header = read_header(file);
  std::vector<Item> items;
  for (const auto& [name, entry] : header.items()) {
    if (name != metadata_key) items.push_back(item_of(file, name, entry));
  }
  std::ranges::sort(items, {}, &Item::offsets);
  StateDict tensors;
  for (size_t next = 0; const auto& [name, stored, shape, offsets] : items) {
    if (offsets != std::pair(next, next + file.bytes_of(shape, stored))) {
      file.refuse("has a damaged header: the offsets of \"", name,
                  "\" do not fit its shape and its neighbours");
    }
    tensors.emplace(name, file.read_tensor(join("\"", name, "\""), shape, stored));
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
    fail("save", "names and metadata in ", path.string(), " must be valid UTF-8");
  }
  text.append(-text.size() % 8, ' ');
  const uint64_t length = text.size();
  if (length > longest_header)
    fail("save", "the header of ", path.string(), " would be over ", longest_header, " bytes");
  Replacement file("save", path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(text);
  for (const auto& [name, tensor] : ordered) file.write(HostBytes(tensor).view());
  file.commit();
}

}  // namespace detail

Metadata load_metadata(const std::filesystem::path& path) {
  using namespace detail;
  FileSource file("load_metadata", path);
  const json header = read_header(file);
  if (!header.contains(metadata_key) || header[metadata_key].is_null()) return {};
  const json& texts = header[metadata_key];
  if (!texts.is_object() || !std::ranges::all_of(texts, &json::is_string)) {
    file.refuse("has a damaged header: its metadata must map names to strings");
  }
  return texts.get<Metadata>();
}

}  // namespace reel
