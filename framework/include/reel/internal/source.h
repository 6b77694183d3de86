// Reading: a stream of bytes that knows its name, and the elements of a tensor from it.
#pragma once

#include <reel/internal/descriptor.h>
#include <reel/internal/read_file.h>
#include <reel/tensor.h>

#include <filesystem>
#include <string>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// What the compressed parts of one file may expand to, so that a small file cannot take all
/// memory.
inline constexpr uint64_t most_decompressed = uint64_t{16} << 30;

class Source {
 public:
  Source(const char* op, std::string name) : op_(op), name_(std::move(name)) {}
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// Reads up to `count` bytes, and returns how many came.
  virtual size_t read(char* out, size_t count) = 0;
  /// Throws unless `count` more bytes are there, so that no header can claim memory unchecked.
  virtual void require(const std::string& what, uint64_t count) = 0;

  void read_exactly(const std::string& what, char* out, size_t count);
  std::string read_text(const std::string& what, size_t count);
  Tensor read_tensor(const std::string& what, const Shape& shape, StoredType stored);
  /// The bytes of a tensor of that shape.
  [[nodiscard]] uint64_t bytes_of(const Shape& shape, StoredType stored) const;

  [[noreturn]] void refuse(const auto&... cause) const { fail(op_, name_, " ", cause...); }
  [[noreturn]] void refuse_expansion() const {
    refuse("expands to more than ", most_decompressed >> 30, " GiB; store it uncompressed");
  }
  [[noreturn]] void refuse_short(const std::string& what, uint64_t needed, uint64_t left) const {
    refuse("is truncated: ", what, " needs ", needed, " bytes, ", left, " remain");
  }

 private:
  const char* op_;
  std::string name_;
};

/// One that knows its length.
class SizedSource : public Source {
 public:
  using Source::Source;
  void require(const std::string& what, uint64_t count) final;
  [[nodiscard]] size_t remaining() const { return remaining_; }

 protected:
  size_t remaining_ = 0;
};

class MemorySource final : public SizedSource {
 public:
  MemorySource(const char* op, std::span<const std::byte> bytes);
  size_t read(char* out, size_t count) override;

 private:
  std::span<const std::byte> bytes_;
};

class FileSource final : public SizedSource {
 public:
  /// Refuses a Git LFS pointer too.
  FileSource(const char* op, const std::filesystem::path& path);
  size_t read(char* out, size_t count) override;
  /// To be asked before any `read`.
  [[nodiscard]] bool starts_with(std::string_view bytes) const;
  void skip(const std::string& what, size_t count);
  /// Goes back to the start.
  void rewind();
  /// The open file, at its start, for a library that reads it by itself. No `read` may follow.
  Descriptor hand_over();

 private:
  Descriptor file_;
  size_t size_ = 0;
};

uint64_t unsigned_from(const char* bytes, size_t count, bool big_endian);

}  // namespace reel::detail

REEL_INTERNAL_END
