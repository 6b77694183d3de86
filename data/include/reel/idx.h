// The IDX format of MNIST and Fashion-MNIST.
#pragma once

#include <reel/tensor.h>

#include <filesystem>

namespace reel::data {

/// Reads an IDX file, plain or gzipped. Signed bytes and 16-bit integers load as i32.
[[nodiscard]] Tensor read_idx(const std::filesystem::path& path);

}  // namespace reel::data
