#include "io/replacement.h"

#include <fcntl.h>
#include <reel/internal/checks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <optional>
#include <random>

#include "system/posix.h"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;
using system::names_open_file;

fs::path folder_of(const fs::path& file) { return file.parent_path() / "."; }

/// Where a chain of symbolic links ends, which need not exist yet.
fs::path end_of_links(fs::path path) {
  constexpr int most_links = 40;  // as in Linux
  for (int k = 0; k < most_links && !names_open_file(path); ++k) {
    std::error_code is_no_link;
    const fs::path next = fs::read_symlink(path, is_no_link);
    if (is_no_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

/// The descriptor, if the path is this process's standard output or error.
std::optional<int> standard_stream_at(const fs::path& path) {
  std::error_code ignored;
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) {
    if (path.filename() == join(number) &&
        fs::equivalent(folder_of(path), system::folder_of_open_files(), ignored))
      return number;
  }
  return {};
}

/// Gives `file` the owner, the group and the permissions of the old one. False if it may not.
bool make_alike(const Descriptor& file, const fs::path& old_path, const struct stat& old) {
  struct stat made{};
  if (fstat(file.get(), &made) != 0) return false;
  const bool has_owners = made.st_uid == old.st_uid && made.st_gid == old.st_gid;
  if (!has_owners && fchown(file.get(), old.st_uid, old.st_gid) != 0) return false;
  if (!system::copy_attributes(old_path, file)) return false;
  fchmod(file.get(), old.st_mode & 0777);  // a file system with no modes is no reason to fail
  return true;
}

}  // namespace

Replacement::Replacement(const char* op, const fs::path& path)
    : op_(op), path_(path), target_(end_of_links(path)) {
  if (const auto number = standard_stream_at(target_)) {
    // Opening it anew would write over what the process has printed to a file.
    std::fflush(stdout);
    open_stream(fcntl(*number, F_DUPFD_CLOEXEC, 0));
    return;
  }
  struct stat old{};
  if (stat(path.c_str(), &old) != 0) {
    check(errno == ENOENT && target_.has_filename() && open_temporary(folder_of(target_), 0666));
    return;
  }
  if (!S_ISREG(old.st_mode)) {
    open_stream(open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
    return;
  }
  // A rename asks only the folder for permission, and root is never asked.
  if ((old.st_mode & 0222) == 0)
    fail(op, "cannot write ", path.string(), ": it is read-only; make it writable, or remove it");
  check(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0);
  if (names_open_file(target_) || !open_temporary(folder_of(target_), 0600)) {
    check(names_open_file(target_) || errno == EACCES || errno == EPERM || errno == EROFS);
    std::error_code ignored;  // as opening the file tells the cause
    check(open_temporary(fs::temp_directory_path(ignored), 0600));
    method_ = Method::copy;
  } else if (!make_alike(file_, target_, old)) {
    method_ = Method::copy;
  }
}

void Replacement::open_stream(int descriptor) {
  check(descriptor >= 0);
  file_ = Descriptor(descriptor);
  method_ = Method::stream;
}

bool Replacement::open_temporary(const fs::path& folder, unsigned mode) {
  fs::path name = folder / join(".reel-", std::random_device()(), ".tmp");
  file_ = Descriptor(open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file_.is_open()) temporary_ = std::move(name);
  return file_.is_open();
}

void Replacement::commit() {
  if (method_ == Method::stream) return;
  if (method_ == Method::copy || !rename_into_place()) copy_into_place();
}

/// False for a file that is mounted by itself, as containers have them.
bool Replacement::rename_into_place() {
  check(fsync(file_.get()) == 0);
  if (rename(temporary_.c_str(), target_.c_str()) != 0) {
    check(errno == EBUSY);
    return false;
  }
  temporary_.clear();
  // The new file is in place by now, so a folder that cannot be synced is no failure to report.
  const Descriptor folder(open(folder_of(target_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open()) fsync(folder.get());
  return true;
}

// A kill must leave no mix that loads. So the old file first gets a note in place of its header,
// the header comes last, and the finished file stays until then.
void Replacement::copy_into_place() {
  const Descriptor old(open(target_.c_str(), O_WRONLY | O_CLOEXEC));
  check(old.is_open());
  const off_t size = lseek(file_.get(), 0, SEEK_CUR);
  // The room is taken first, so that a full disk leaves the old bytes as they were.
  check(size == 0 || system::reserve_room(old, size));
  check(fsync(file_.get()) == 0);
  const fs::path beside = finished_copy_of(target_);
  if (rename(temporary_.c_str(), beside.c_str()) == 0) temporary_ = beside;
  const fs::path finished = fs::absolute(std::exchange(temporary_, {}));

  const std::string note = join(unfinished_mark, "; the whole file is ", finished.string(), "\n");
  std::string header(note.size(), '\0');
  const bool has_copied = [&] {
    const int64_t count =
        lseek(file_.get(), 0, SEEK_SET) == 0 ? read_up_to(file_, header.data(), header.size()) : -1;
    header.resize(static_cast<size_t>(std::max<int64_t>(count, 0)));
    const auto is_on_disk = [&](bool is_written) { return is_written && fsync(old.get()) == 0; };
    return count >= 0 && is_on_disk(write_all(old, note)) &&
           is_on_disk(copy_all(file_, old) && ftruncate(old.get(), size) == 0) &&
           is_on_disk(lseek(old.get(), 0, SEEK_SET) == 0 && write_all(old, header));
  }();
  if (!has_copied)
    fail(op_, "cannot write ", path_.string(), ": ", std::strerror(errno), "; the whole file is ",
         finished.string());
  temporary_ = finished;
}

}  // namespace reel::detail
