// In place of gzip.cpp, in a build without zlib.
#include "gzip.h"

namespace reel::detail {

std::unique_ptr<Source> plain_or_gzip(const std::filesystem::path& path) {
  auto file = std::make_unique<FileSource>("read_idx", path);
  if (file->starts_with("\x1F\x8B")) refuse_absent("read_idx", utf8_of(path), "REEL_GZIP");
  return file;
}

}  // namespace reel::detail
