// IDX: two zero bytes, a type code, the rank, each size as 32 bits, then the elements; big-endian.
#include <reel/data/idx.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <memory>

#include <reel/internal/source.h>

namespace reel::data {
namespace {

using namespace detail;

/// zlib reads plain files as they are.
class GzipSource final : public Source {
 public:
  explicit GzipSource(const std::filesystem::path& path) : Source("read_idx", path.string()) {
    Descriptor opened = FileSource("read_idx", path).hand_over();
    file_.reset(gzdopen(opened.get(), "rb"));
    if (!file_) refuse("cannot be opened: ", std::strerror(errno));
    opened.release();  // zlib closes it
    gzbuffer(file_.get(), 1U << 17);
  }

  /// Passes over the bytes if `out` is null.
  size_t read(char* out, size_t count) override {
    char skipped[1U << 16];
    size_t done = 0;
    while (done < count) {
      const auto wanted = static_cast<unsigned>(std::min(count - done, sizeof skipped));
      const int got = gzread(file_.get(), out ? out + done : skipped, wanted);
      int status = Z_OK;
      const std::string_view message = gzerror(file_.get(), &status);
      if (status == Z_BUF_ERROR) refuse("is truncated: the gzip stream ends early");
      // zlib starts its message with the number of the descriptor, as "<fd:3>: ".
      if (got < 0) refuse("cannot be read: ", message.substr(message.find(' ') + 1));
      if (got == 0) break;
      done += static_cast<size_t>(got);
    }
    return done;
  }

  /// The size is known only by reading, which is worth it for a large claim.
  void require(const std::string& what, size_t count) override {
    if (count <= size_t{64} << 20) return;
    if (count > most_decompressed && !gzdirect(file_.get())) refuse_expansion();
    const z_off_t here = gztell(file_.get());
    read_exactly(what, nullptr, count);
    if (gzseek(file_.get(), here, SEEK_SET) != here) refuse("cannot be read a second time");
  }

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_{nullptr, gzclose};
};

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  const std::map<char, StoredType> types{{0x08, {'u', 1, true}}, {0x09, {'i', 1, true}},
                                         {0x0B, {'i', 2, true}}, {0x0C, {'i', 4, true}},
                                         {0x0D, {'f', 4, true}}, {0x0E, {'f', 8, true}}};
  GzipSource file(path);
  const std::string magic = file.read_text("the header", 4);
  if (magic[0] != 0 || magic[1] != 0 || !types.contains(magic[2])) {
    file.refuse("is not an IDX file: it does not start with two zero bytes and a type code");
  }
  const int rank = static_cast<unsigned char>(magic[3]);
  if (rank > max_rank) file.refuse("has rank ", rank, "; the limit is ", max_rank);
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(
        static_cast<int64_t>(unsigned_from(file.read_text("the header", 4).data(), 4, true)));
  }
  Tensor result = file.read_tensor("the data", shape, types.at(magic[2]));
  if (file.read(nullptr, 1) != 0) file.refuse("has more data than its header announces");
  return result;
}

}  // namespace reel::data
