#include "io/replacement.h"

#include <fcntl.h>
#include <reel/detail/checks.h>
#include <reel/shaping.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>

namespace reel::detail {

Replacement::Replacement(const char* op, const std::filesystem::path& path) : op_(op), path_(path) {
  std::error_code unresolved;  // a link stays a link, and its target is replaced
  if (auto target = std::filesystem::canonical(path, unresolved); !unresolved) path_ = target;
  struct stat old{};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    fail(op, "cannot write ", path.string(), ": it is not a file");
  temporary_ = path_.parent_path() / join(".reel-", std::random_device()(), ".tmp");
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                     exists ? old.st_mode & 0777 : 0666);
  check(descriptor_ >= 0);
  // The umask may have taken bits away. A file system that has no modes is no reason to fail.
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

Replacement::~Replacement() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void Replacement::check(bool succeeded) const {
  if (!succeeded) fail(op_, "cannot write ", path_.string(), ": ", std::strerror(errno));
}

void Replacement::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
  }
}

void Replacement::commit() {
  check(fsync(descriptor_) == 0);
  check(rename(temporary_.c_str(), path_.c_str()) == 0);
  temporary_.clear();
  // The new file is in place by now, so a folder that cannot be synced is no failure to report.
  const int folder = open((path_.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

HostBytes::HostBytes(const Tensor& tensor) : packed_(contiguous(read_on_host("save", tensor))) {}

std::string_view HostBytes::view() const {
  return {layout_of(packed_).as<char>(),
          static_cast<size_t>(packed_.numel()) * size_of(packed_.dtype())};
}

}  // namespace reel::detail
