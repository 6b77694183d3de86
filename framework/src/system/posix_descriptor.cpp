#include <reel/internal/descriptor.h>

#include <fcntl.h>
#include <poll.h>
#include <reel/detail/fail.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>

#include "system/posix.h"

namespace reel::detail {
namespace {

constexpr uint64_t most_piped = uint64_t{16} << 30;
constexpr int writer_wait_milliseconds = 1000;  // for one that was started along with the reader

/// False if the time ran out first.
bool wait_for(const Descriptor& file, short event, int milliseconds = -1) {
  pollfd wanted{file.get(), event, 0};
  return poll(&wanted, 1, milliseconds) > 0;
}

/// A file with no name in the system's temporary folder.
Descriptor open_scratch_file() {
  std::error_code error;
  std::string name = std::filesystem::temp_directory_path(error) / "reel-XXXXXX";
  if (error) {
    errno = error.value();
    return {};
  }
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (file.is_open()) unlink(name.c_str());
  return file;
}

Descriptor copy_of_pipe(const char* op, const std::string& name, const Descriptor& pipe) {
  // Until a writer has opened the pipe, a read finds its end at once. After that, it waits.
  const bool had_writer = wait_for(pipe, POLLIN, writer_wait_milliseconds);
  Descriptor copy = open_scratch_file();
  if (!copy.is_open() || !copy_all(pipe, copy, most_piped)) {
    fail(op, name, " is a pipe, and cannot be copied to a temporary file of at most ",
         most_piped >> 30, " GiB: ", std::strerror(errno));
  }
  if (!had_writer && lseek(copy.get(), 0, SEEK_CUR) == 0)
    fail(op, name, " is a pipe that nothing writes to; start its writer first");
  lseek(copy.get(), 0, SEEK_SET);
  return copy;
}

}  // namespace

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

int64_t seek(const Descriptor& file, int64_t offset, int origin) {
  return lseek(file.get(), offset, origin);
}

Descriptor open_for_reading(const char* op, const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe that has no writer never returns.
  Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status{};
  if (!file.is_open() || fstat(file.get(), &status) != 0)
    fail(op, path.string(), " cannot be opened: ", std::strerror(errno));
  if (S_ISFIFO(status.st_mode)) return copy_of_pipe(op, path.string(), file);
  if (!S_ISREG(status.st_mode))
    fail(op, path.string(), " is not a file but a ", S_ISDIR(status.st_mode) ? "folder" : "device");
  char start[512];
  const std::string_view note(
      start, static_cast<size_t>(std::max<ssize_t>(pread(file.get(), start, sizeof start, 0), 0)));
  if (!note.starts_with(unfinished_mark)) return file;
  Descriptor finished(
      open(finished_copy_of(path).c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  if (!finished.is_open() || fstat(finished.get(), &status) != 0 || !S_ISREG(status.st_mode))
    fail(op, path.string(), ": ", note.substr(0, note.find('\n')));
  return finished;
}

std::filesystem::path finished_copy_of(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(path, ignored) += ".finished";
}

int64_t read_up_to(const Descriptor& file, char* out, size_t count) {
  size_t done = 0;
  while (done < count) {
    const ssize_t got = read(file.get(), out + done, count - done);
    if (got == 0) break;
    if (got > 0) {
      done += static_cast<size_t>(got);
    } else if (errno == EAGAIN) {
      wait_for(file, POLLIN);
    } else if (errno != EINTR) {
      return -1;
    }
  }
  return static_cast<int64_t>(done);
}

bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const int64_t written = system::write_quietly(file, bytes);
    if (written >= 0) {
      bytes.remove_prefix(static_cast<size_t>(written));
    } else if (errno == EAGAIN) {
      wait_for(file, POLLOUT);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool copy_all(const Descriptor& from, const Descriptor& to, uint64_t most) {
  std::string chunk(size_t{1} << 20, '\0');
  for (uint64_t done = 0; done <= most; done += chunk.size()) {
    const int64_t got = read_up_to(from, chunk.data(), chunk.size());
    if (got < 0 || !write_all(to, {chunk.data(), static_cast<size_t>(got)})) return false;
    if (got < std::ssize(chunk)) return true;
  }
  errno = EFBIG;
  return false;
}

}  // namespace reel::detail
