// What the readers of files share with those in the layers above.
#pragma once

#include <reel/detail/fail.h>
#include <reel/detail/visibility.h>
#include <reel/internal/system.h>
#include <reel/tensor.h>

#include <filesystem>
#include <new>
#include <string>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// All the bytes of a file or a pipe.
std::string read_file(const char* op, const std::filesystem::path& path);

/// For a file, or text, that needs a library which this build of reel has been made without.
[[noreturn]] inline void refuse_absent(const char* op, const std::string& what,
                                       const char* option) {
  fail(op, what, " needs a reel that is built with ", option, "=ON");
}

/// How a file stores one element.
struct StoredType {
  char kind;  // NumPy's letters b, u, i and f, or h for bfloat16
  size_t bytes;
  bool big_endian = false;
};

/// The dtype that holds such elements.
DType dtype_for(StoredType stored);
/// A tensor from the row-major elements at the start of `bytes`.
Tensor decode_tensor(const char* op, std::string_view bytes, const Shape& shape, StoredType stored);
/// The same from a file, after `offset` bytes.
Tensor read_tensor_at(const char* op, const std::filesystem::path& path, size_t offset,
                      const Shape& shape, StoredType stored);

/// Calls `read(path)`. Text and tables of names take their memory from the standard library, whose
/// failure would name neither the op nor the file.
auto within_memory(const char* op, const std::filesystem::path& path, const auto& read) {
  try {
    return read(path);
  } catch (const std::bad_alloc&) {
    fail(op, utf8_of(path), " cannot be read: out of memory");
  }
}

}  // namespace reel::detail

REEL_INTERNAL_END
