// Tensors in safetensors, .npz and .npy files. Loading widens what reel has no dtype for: f16 and
// bf16 to f32, and other integers to i32 or i64. Every save treats its path as `save_bytes` does,
// and every load takes a file or a pipe.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/state_dict.h>

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

REEL_API_BEGIN

namespace reel {

/// Text that is stored beside the tensors of a safetensors file.
using Metadata = std::map<std::string, std::string>;

/// Writes a .safetensors or .npz file, by its extension. Only the former holds metadata.
void save(const std::filesystem::path& path, const StateDict& tensors,
          const Metadata& metadata = {});
/// Reads a .safetensors or .npz file, by its extension, to the CPU.
[[nodiscard]] StateDict load(const std::filesystem::path& path);
/// The same for the tensors whose names are `wanted`. The other arrays of a .npz may hold anything,
/// such as text.
[[nodiscard]] StateDict load(const std::filesystem::path& path,
                             const std::function<bool(const std::string& name)>& wanted);
/// Reads a safetensors file from memory, as for weights that are built into a program.
[[nodiscard]] StateDict load(std::span<const std::byte> bytes);
/// Reads the metadata of a safetensors file, and none of its tensors.
[[nodiscard]] Metadata load_metadata(const std::filesystem::path& path);

/// Writes one tensor in NumPy's format.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);
/// Reads an array of numbers or bools in NumPy's format, versions 1.0 to 3.0.
[[nodiscard]] Tensor load_npy(const std::filesystem::path& path);

/// Writes any bytes, such as a report. An old file is replaced whole or not at all, and keeps its
/// permissions, owner and group; a read-only one is refused. Other hard links keep the old bytes. A
/// symbolic link is followed, and a pipe or a device is written to. Where a new file could not
/// stand in for the old one, the finished bytes are copied over it. If a kill cuts that short, a
/// load takes them from the file `.finished` beside it, or says where they are.
void save_bytes(const std::filesystem::path& path, std::string_view bytes);

}  // namespace reel

REEL_API_END
