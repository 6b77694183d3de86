// The file formats behind save() and load().
#pragma once

#include <reel/files.h>

#include <reel/internal/source.h>

namespace reel::detail {

/// All that precedes the elements in a .npy file.
std::string npy_header(const Tensor& tensor);
Tensor read_npy(Source& source);

void write_npz(const std::filesystem::path& path, const StateDict& tensors);
StateDict read_npz(const std::filesystem::path& path,
                   const std::function<bool(const std::string&)>& wanted);

void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const Metadata& metadata);
StateDict read_safetensors(const std::filesystem::path& path);
StateDict read_safetensors_from(SizedSource& file);
Metadata read_safetensors_metadata(const std::filesystem::path& path);

}  // namespace reel::detail
