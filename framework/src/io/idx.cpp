// IDX: two zero bytes, a type code, the rank, each size as 32 bits, then the elements; big-endian.
#include <reel/detail/checks.h>
#include <reel/detail/from_ranges.h>
#include <reel/elementwise.h>
#include <reel/idx.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <memory>

#include "core/array.h"

namespace reel::data {
namespace {

using namespace detail;

constexpr const char* op = "read_idx";

/// zlib reads plain files as they are.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path)
      : name_(path.string()), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail(op, "cannot open ", name_, ": ", std::strerror(errno));
    gzbuffer(file_.get(), 1U << 17);
  }

  /// Passes the next `count` bytes to `out`, or over them if that is null. Returns how many came.
  size_t read(unsigned char* out, size_t count) {
    unsigned char skipped[1U << 16];
    size_t done = 0;
    while (done < count) {
      const auto wanted = static_cast<unsigned>(std::min(count - done, sizeof skipped));
      const int got = gzread(file_.get(), out ? out + done : skipped, wanted);
      int status = Z_OK;
      const char* message = gzerror(file_.get(), &status);
      if (status == Z_BUF_ERROR) refuse("is truncated: the gzip stream ends early");
      if (got < 0) fail(op, "cannot read ", message);
      if (got == 0) break;
      done += static_cast<size_t>(got);
    }
    return done;
  }

  void read_exactly(const char* what, unsigned char* out, size_t count) {
    const size_t got = read(out, count);
    if (got < count) refuse("is truncated: ", what, " needs ", count, " bytes, ", got, " remain");
  }

  /// Checks that exactly `count` bytes remain, without keeping them or moving on.
  void require_rest(size_t count) {
    const z_off_t here = gztell(file_.get());
    read_exactly("the data", nullptr, count);
    if (read(nullptr, 1) != 0) refuse("has more data than its header announces");
    if (gzseek(file_.get(), here, SEEK_SET) != here) refuse("cannot be read twice; is it a pipe?");
  }

  [[noreturn]] void refuse(const auto&... cause) const { fail(op, name_, " ", cause...); }

 private:
  std::string name_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

struct ElementType {
  unsigned char code;
  DType dtype;
  size_t bytes;
};

constexpr ElementType element_types[] = {{0x08, u8, 1},  {0x09, i32, 1}, {0x0B, i32, 2},
                                         {0x0C, i32, 4}, {0x0D, f32, 4}, {0x0E, f64, 8}};

uint64_t big_endian(const unsigned char* bytes, size_t count) {
  uint64_t value = 0;
  for (size_t i = 0; i < count; ++i) value = value << 8 | bytes[i];
  return value;
}

/// In place, from the end, since short integers grow to 32 bits.
void decode(unsigned char* bytes, size_t count, const ElementType& type) {
  for (size_t i = count; i-- > 0;) {
    const uint64_t bits = big_endian(bytes + i * type.bytes, type.bytes);
    if (type.dtype == f64) {
      std::memcpy(bytes + 8 * i, &bits, 8);
    } else {
      const size_t spare = 32 - 8 * type.bytes;
      const int32_t word = static_cast<int32_t>(bits << spare) >> spare;
      std::memcpy(bytes + 4 * i, &word, 4);
    }
  }
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  Reader file(path);
  unsigned char word[4];
  file.read_exactly("the header", word, 4);
  const auto* type = std::ranges::find(element_types, word[2], &ElementType::code);
  if (word[0] != 0 || word[1] != 0 || type == std::end(element_types)) {
    file.refuse("is not an IDX file: it does not start with two zero bytes and a type code");
  }
  const int rank = word[3];
  if (rank > max_rank) file.refuse("has rank ", rank, "; the limit is ", max_rank);
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    file.read_exactly("the header", word, 4);
    shape.push_back(static_cast<int64_t>(big_endian(word, 4)));
  }
  const std::string context = join(op, ": ", path.string());
  const auto count = static_cast<size_t>(count_of(context.c_str(), shape));

  // A header cannot claim much memory until the file has shown that it holds that much.
  constexpr size_t trusted_bytes = size_t{64} << 20;
  if (count * type->bytes > trusted_bytes) file.require_rest(count * type->bytes);
  Tensor result = allocate(op, shape, type->dtype, cpu.index);
  auto* elements = layout_of(result).as<unsigned char>();
  file.read_exactly("the data", elements, count * type->bytes);
  if (file.read(nullptr, 1) != 0) file.refuse("has more data than its header announces");
  if (type->dtype != u8) decode(elements, count, *type);
  return result;
}

}  // namespace reel::data
