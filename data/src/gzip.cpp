#include "gzip.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace reel::detail {
namespace {

/// zlib reads plain files as they are.
class GzipSource final : public Source {
 public:
  explicit GzipSource(const std::filesystem::path& path) : Source("read_idx", utf8_of(path)) {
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
  void require(const std::string& what, uint64_t count) override {
    if (count <= size_t{64} << 20) return;
    if (count > most_decompressed && !gzdirect(file_.get())) refuse_expansion();
    const z_off_t here = gztell(file_.get());
    read_exactly(what, nullptr, static_cast<size_t>(std::min<uint64_t>(count, SIZE_MAX)));
    if (gzseek(file_.get(), here, SEEK_SET) != here) refuse("cannot be read a second time");
  }

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_{nullptr, gzclose};
};

}  // namespace

std::unique_ptr<Source> plain_or_gzip(const std::filesystem::path& path) {
  return std::make_unique<GzipSource>(path);
}

}  // namespace reel::detail
