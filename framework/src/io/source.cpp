#include <reel/internal/source.h>
#include <reel/internal/system.h>

#include <reel/detail/foreign.h>
#include <reel/internal/checks.h>
#include <reel/internal/read_file.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>

namespace reel::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

/// IEEE 754 binary16: a sign, 5 bits of exponent with a bias of 15, and 10 of fraction.
float from_half(uint64_t bits) {
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  const float size = exponent == 31  ? (fraction == 0 ? HUGE_VALF : NAN)
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 ? -size : size;
}

/// The bits of a stored element in its dtype.
uint64_t widened(uint64_t bits, StoredType stored) {
  const size_t spare = 64 - 8 * stored.bytes;
  if (stored.kind == 'b') return bits != 0 ? 1 : 0;
  if (stored.kind == 'i')
    return static_cast<uint64_t>(static_cast<int64_t>(bits << spare) >> spare);
  if (stored.kind == 'h') return bits << 16;
  return stored.kind == 'f' && stored.bytes == 2 ? std::bit_cast<uint32_t>(from_half(bits)) : bits;
}

}  // namespace

DType dtype_for(StoredType stored) {
  if (stored.kind == 'b') return boolean;
  if (stored.kind == 'i') return stored.bytes <= 4 ? i32 : i64;
  if (stored.kind == 'u') return stored.bytes == 1 ? u8 : stored.bytes == 2 ? i32 : i64;
  return stored.bytes <= 4 ? f32 : f64;
}

uint64_t unsigned_from(const char* bytes, size_t count, bool big_endian) {
  uint64_t value = 0;
  for (size_t i = 0; i < count; ++i) {
    value = value << 8 | static_cast<unsigned char>(bytes[big_endian ? i : count - 1 - i]);
  }
  return value;
}

void Source::read_exactly(const std::string& what, char* out, size_t count) {
  if (const size_t got = read(out, count); got < count) refuse_short(what, count, got);
}

std::string Source::read_text(const std::string& what, size_t count) {
  require(what, count);
  std::string text(count, '\0');
  read_exactly(what, text.data(), count);
  return text;
}

uint64_t Source::bytes_of(const Shape& shape, StoredType stored) const {
  return static_cast<uint64_t>(count_of(join(op_, ": ", name_).c_str(), shape)) * stored.bytes;
}

Tensor Source::read_tensor(const std::string& what, const Shape& shape, StoredType stored) {
  require(what, bytes_of(shape, stored));
  Tensor result = uninitialized(op_, shape, dtype_for(stored));
  const size_t bytes = static_cast<size_t>(result.numel()) * stored.bytes;
  char* const elements = layout_of(result).as<char>();
  read_exactly(what, elements, bytes);
  const size_t width = size_of(result.dtype());
  const bool may_overflow = stored.kind == 'u' && stored.bytes == 8;
  if (width == stored.bytes && (!stored.big_endian || width == 1) && stored.kind != 'b' &&
      !may_overflow) {
    return result;
  }
  for (size_t i = bytes / stored.bytes; i-- > 0;) {  // from the end, since elements may grow
    const uint64_t bits = widened(
        unsigned_from(elements + i * stored.bytes, stored.bytes, stored.big_endian), stored);
    if (may_overflow && bits > INT64_MAX)
      refuse("holds an integer in ", what, " that is too large for i64");
    std::memcpy(elements + i * width, &bits, width);
  }
  return result;
}

FileSource::FileSource(const char* op, const std::filesystem::path& path)
    : SizedSource(op, utf8_of(path)), file_(open_for_reading(op, path)) {
  const int64_t size = seek(file_, 0, SEEK_END);
  if (size < 0 || seek(file_, 0, SEEK_SET) != 0) refuse("cannot be read: ", std::strerror(errno));
  if (std::cmp_greater(size, SIZE_MAX)) refuse("is too large for the addresses of this system");
  size_ = remaining_ = static_cast<size_t>(size);
  if (starts_with("version https://git-lfs"))
    refuse("is a Git LFS pointer and not the data; run git lfs pull");
}

bool FileSource::starts_with(std::string_view bytes) const {
  std::string start(bytes.size(), '\0');
  read_up_to(file_, start.data(), start.size());
  seek(file_, 0, SEEK_SET);
  return start == bytes;
}

size_t FileSource::read(char* out, size_t count) {
  const int64_t got = read_up_to(file_, out, std::min(count, remaining_));
  if (got < 0) refuse("cannot be read: ", std::strerror(errno));
  remaining_ -= static_cast<size_t>(got);
  return static_cast<size_t>(got);
}

void FileSource::skip(const std::string& what, size_t count) {
  require(what, count);
  seek(file_, static_cast<int64_t>(count), SEEK_CUR);
  remaining_ -= count;
}

void FileSource::rewind() {
  seek(file_, 0, SEEK_SET);
  remaining_ = size_;
}

Descriptor FileSource::hand_over() {
  seek(file_, 0, SEEK_SET);
  return std::move(file_);
}

MemorySource::MemorySource(const char* op, std::span<const std::byte> bytes)
    : SizedSource(op, "the buffer"), bytes_(bytes) {
  remaining_ = bytes.size();
}

size_t MemorySource::read(char* out, size_t count) {
  count = std::min(count, remaining_);
  std::ranges::copy(bytes_.last(remaining_).first(count), reinterpret_cast<std::byte*>(out));
  remaining_ -= count;
  return count;
}

void SizedSource::require(const std::string& what, uint64_t count) {
  if (count > remaining_) refuse_short(what, count, remaining_);
}

std::string read_file(const char* op, const std::filesystem::path& path) {
  FileSource file(op, path);
  return file.read_text("the text", file.remaining());
}

Tensor decode_tensor(const char* op, std::string_view bytes, const Shape& shape,
                     StoredType stored) {
  return MemorySource(op, std::as_bytes(std::span(bytes))).read_tensor("a tensor", shape, stored);
}

Tensor read_tensor_at(const char* op, const std::filesystem::path& path, size_t offset,
                      const Shape& shape, StoredType stored) {
  FileSource file(op, path);
  file.skip("the way to a tensor", offset);
  return file.read_tensor("a tensor", shape, stored);
}

}  // namespace reel::detail
