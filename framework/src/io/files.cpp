#include <reel/files.h>
#include <reel/internal/read_file.h>
#include <reel/internal/system.h>

#include <algorithm>
#include <cctype>

#include "io/formats.h"
#include "io/replacement.h"

namespace reel {
namespace {

using namespace detail;

bool is_npz(const char* op, const std::filesystem::path& path) {
  std::string extension = utf8_of(path.extension());
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  if (extension != ".npz" && extension != ".safetensors") {
    fail(op, utf8_of(path), " must end in .safetensors or .npz",
         extension == ".npy" ? join("; use ", op, "_npy") : "");
  }
  return extension == ".npz";
}

}  // namespace

void save(const std::filesystem::path& path, const StateDict& tensors, const Metadata& metadata) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail("save", "the tensor \"", name, "\" is undefined");
  }
  if (!is_npz("save", path)) return write_safetensors(path, tensors, metadata);
  if (!metadata.empty()) fail("save", utf8_of(path), " cannot hold metadata; use .safetensors");
  write_npz(path, tensors);
}

StateDict load(const std::filesystem::path& path) {
  return load(path, [](const std::string& /*name*/) { return true; });
}

StateDict load(const std::filesystem::path& path,
               const std::function<bool(const std::string& name)>& wanted) {
  return within_memory("load", path, [&](const std::filesystem::path& file) {
    if (is_npz("load", file)) return read_npz(file, wanted);
    StateDict tensors = read_safetensors(file);
    std::erase_if(tensors, [&](const auto& each) { return !wanted(each.first); });
    return tensors;
  });
}

StateDict load(std::span<const std::byte> bytes) {
  MemorySource source("load", bytes);
  return within_memory("load", "the buffer",
                       [&](const auto& /*name*/) { return read_safetensors_from(source); });
}

Metadata load_metadata(const std::filesystem::path& path) {
  return within_memory("load_metadata", path, read_safetensors_metadata);
}

void save_bytes(const std::filesystem::path& path, std::string_view bytes) {
  Replacement file("save_bytes", path);
  file.write(bytes);
  file.commit();
}

}  // namespace reel
