// The IDX format of MNIST and Fashion-MNIST.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <filesystem>

REEL_API_BEGIN

namespace reel::data {

/// Reads an IDX file, plain or gzipped. Signed bytes and 16-bit integers load as i32.
[[nodiscard]] Tensor read_idx(const std::filesystem::path& path);

}  // namespace reel::data

REEL_API_END
