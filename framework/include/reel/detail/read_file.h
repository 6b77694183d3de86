// What the readers of files share with those in the layers above.
#pragma once

#include <reel/detail/fail.h>

#include <filesystem>
#include <new>
#include <string>

namespace reel::detail {

/// All the bytes of a file or a pipe.
std::string read_file(const char* op, const std::filesystem::path& path);

/// Calls `read(path)`. Text and tables of names take their memory from the standard library, whose
/// failure would name neither the op nor the file.
auto within_memory(const char* op, const std::filesystem::path& path, const auto& read) {
  try {
    return read(path);
  } catch (const std::bad_alloc&) {
    fail(op, path.string(), " cannot be read: out of memory");
  }
}

}  // namespace reel::detail
