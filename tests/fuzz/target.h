// What all fuzz targets share.
#pragma once

#include <reel/reel.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reel::fuzz {

struct Target {
  void (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();
};
extern const Target csv, idx, image, model, npy, npz, onnx, ops, safetensors;

/// A path in a folder that is removed at the end of the run.
std::filesystem::path scratch(const std::string& name);
std::filesystem::path written(const std::string& name, std::string_view bytes);
std::string contents_of(const std::filesystem::path& path);

/// Ends the run as a crash does, unless the claim holds.
void require(bool holds, const char* claim);

/// The dtype, the shape and the bits, so that a NaN equals itself.
std::string bits_of(const Tensor& x);
std::string bits_of(const StateDict& tensors);

/// Nothing if `read` refuses. Any exception but an Error ends the run.
auto unless_refused(const auto& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace reel::fuzz
