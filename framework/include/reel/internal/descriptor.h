// Open files of the system, for the readers and the writer alike.
#pragma once

#include <reel/detail/visibility.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string_view>
#include <utility>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// Owns what `open` returned, which may be its -1.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

/// A regular file with the bytes at `path`, at its start. Readers need a size and may go back, so
/// a pipe is first copied to a scratch file.
Descriptor open_for_reading(const char* op, const std::filesystem::path& path);

// The rest report a failure as the system does, with the cause in errno.

/// As `lseek`.
int64_t seek(const Descriptor& file, int64_t offset, int origin);
/// Fewer than `count` bytes only at the end of the file, or -1.
int64_t read_up_to(const Descriptor& file, char* out, size_t count);
/// A pipe that has lost its reader gives EPIPE, and no signal.
bool write_all(const Descriptor& file, std::string_view bytes);

}  // namespace reel::detail

REEL_INTERNAL_END
