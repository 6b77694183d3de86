// Writing: a file that takes the place of another whole or not at all.
#pragma once

#include <reel/tensor.h>

#include <filesystem>
#include <string_view>

namespace reel::detail {

/// A temporary file beside `path`, which is removed unless committed.
class Replacement {
 public:
  Replacement(const char* op, const std::filesystem::path& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  void write(std::string_view bytes);
  /// Syncs the file, renames it, and syncs the folder.
  void commit();

 private:
  void check(bool succeeded) const;

  const char* op_;
  std::filesystem::path path_, temporary_;
  int descriptor_ = -1;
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
