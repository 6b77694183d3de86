// Writing: a file that takes the place of another whole or not at all.
#pragma once

#include <reel/tensor.h>

#include <filesystem>
#include <string_view>

#include <reel/internal/descriptor.h>

namespace reel::detail {

/// The new contents of a path, as `save_bytes` describes. Until `commit` they are in a temporary
/// file and the old ones are untouched, unless the path is a stream, which takes them as they come.
class Replacement {
 public:
  Replacement(const char* op, const std::filesystem::path& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  void write(std::string_view bytes);
  /// Puts the bytes in place, and on the disk.
  void commit();

 private:
  enum class Method { stream, rename, copy };

  void check(bool succeeded) const;
  // POSIX systems alone have these four.
  void open_stream(int descriptor);
  bool open_temporary(const std::filesystem::path& folder, unsigned mode);
  bool rename_into_place();
  void copy_into_place();

  const char* op_;
  std::filesystem::path path_, target_;  // as given, and with its links followed
  std::filesystem::path temporary_;      // the name of `file_`, while it is to be removed
  Descriptor file_;
  Method method_ = Method::rename;
};

/// A tensor's elements, row-major and on the host.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& tensor);
  [[nodiscard]] std::string_view view() const;

 private:
  Tensor packed_;
};

}  // namespace reel::detail
