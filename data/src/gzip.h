// Files that may be compressed.
#pragma once

#include <reel/internal/source.h>

#include <memory>

namespace reel::detail {

/// The bytes of a file, or what they expand to, for `read_idx`.
std::unique_ptr<Source> plain_or_gzip(const std::filesystem::path& path);

}  // namespace reel::detail
