// The JSON header of a safetensors file.
#pragma once

#include <reel/files.h>

#include <vector>

#include <reel/internal/source.h>

namespace reel::detail::safetensors {

inline constexpr const char* metadata_key = "__metadata__";
inline constexpr size_t longest_header = 100'000'000;  // as the format sets it

/// The first six are in the order of DType.
inline constexpr std::pair<std::string_view, StoredType> types[] = {
    {"BOOL", {'b', 1}}, {"U8", {'u', 1}},  {"I32", {'i', 4}},  {"I64", {'i', 8}}, {"F32", {'f', 4}},
    {"F64", {'f', 8}},  {"F16", {'f', 2}}, {"BF16", {'h', 2}}, {"I8", {'i', 1}},  {"I16", {'i', 2}},
    {"U16", {'u', 2}},  {"U32", {'u', 4}}, {"U64", {'u', 8}}};

/// One tensor of the file.
struct Item {
  std::string name;
  StoredType stored;
  Shape shape;
  std::pair<uint64_t, uint64_t> offsets;
};

/// Each reads the header at the start of the file, and checks only the part that it returns.
std::vector<Item> read_items(SizedSource& file);
Metadata read_metadata(SizedSource& file);

}  // namespace reel::detail::safetensors
