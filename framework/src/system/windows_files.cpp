// Reading and replacing files on Windows, whose paths are wide.
#include <fcntl.h>
#include <io.h>
#include <reel/detail/fail.h>
#include <reel/internal/system.h>
#include <sys/stat.h>
#include <windows.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>

#include "io/replacement.h"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;

/// The most that one call of the C library takes.
constexpr size_t most_at_once = size_t{1} << 30;

Descriptor opened(const fs::path& path, int flags) {
  return Descriptor(_wopen(path.c_str(), flags | _O_BINARY | _O_NOINHERIT, _S_IREAD | _S_IWRITE));
}

bool is_on_disk(const Descriptor& file) {
  return GetFileType(reinterpret_cast<HANDLE>(_get_osfhandle(file.get()))) == FILE_TYPE_DISK;
}

/// The file that the links of a path lead to.
fs::path final_path_of(const Descriptor& file) {
  std::wstring name(32768, L'\0');
  name.resize(GetFinalPathNameByHandleW(reinterpret_cast<HANDLE>(_get_osfhandle(file.get())),
                                        name.data(), static_cast<DWORD>(name.size()), 0));
  return name;
}

}  // namespace

Descriptor::~Descriptor() {
  if (is_open()) _close(number_);
}

int64_t seek(const Descriptor& file, int64_t offset, int origin) {
  return _lseeki64(file.get(), offset, origin);
}

Descriptor open_for_reading(const char* op, const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail(op, utf8_of(path), " is not a file but a folder");
  Descriptor file = opened(path, _O_RDONLY);
  if (!file.is_open()) fail(op, utf8_of(path), " cannot be opened: ", std::strerror(errno));
  if (!is_on_disk(file)) fail(op, utf8_of(path), " is not a file but a device or a pipe");
  return file;
}

int64_t read_up_to(const Descriptor& file, char* out, size_t count) {
  size_t done = 0;
  while (done < count) {
    const int got =
        _read(file.get(), out + done, static_cast<unsigned>(std::min(count - done, most_at_once)));
    if (got < 0) return -1;
    if (got == 0) break;
    done += static_cast<size_t>(got);
  }
  return static_cast<int64_t>(done);
}

bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const int written = _write(file.get(), bytes.data(),
                               static_cast<unsigned>(std::min(bytes.size(), most_at_once)));
    if (written <= 0) return false;
    bytes.remove_prefix(static_cast<size_t>(written));
  }
  return true;
}

Replacement::Replacement(const char* op, const fs::path& path)
    : op_(op), path_(path), target_(path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail(op, "cannot write ", utf8_of(path), ": it is a folder");
  if (Descriptor old = opened(path, _O_WRONLY); !old.is_open()) {
    if (errno == EACCES)
      fail(op, "cannot write ", utf8_of(path),
           ": it is read-only or in use; make it writable, or remove it");
    check(errno == ENOENT && path.has_filename());
  } else if (is_on_disk(old)) {
    target_ = final_path_of(old);
  } else {
    file_ = std::move(old);
    method_ = Method::stream;
    return;
  }
  fs::path name =
      fs::path(target_).replace_filename(join(".reel-", std::random_device()(), ".tmp"));
  file_ = opened(name, _O_WRONLY | _O_CREAT | _O_EXCL);
  check(file_.is_open());
  temporary_ = std::move(name);
}

// `ReplaceFileW` keeps the attributes of the old file, and its list of who has access.
void Replacement::commit() {
  if (method_ == Method::stream) return;
  check(_commit(file_.get()) == 0);
  file_ = {};
  if (!ReplaceFileW(target_.c_str(), temporary_.c_str(), nullptr, 0, nullptr, nullptr)) {
    // After the second of these, the old file is gone.
    const DWORD cause = GetLastError();
    const bool is_vacant =
        cause == ERROR_FILE_NOT_FOUND || cause == ERROR_UNABLE_TO_MOVE_REPLACEMENT;
    if (!is_vacant || !MoveFileExW(temporary_.c_str(), target_.c_str(), MOVEFILE_WRITE_THROUGH)) {
      fail(op_, "cannot write ", utf8_of(path_), ": ",
           std::system_category().message(static_cast<int>(GetLastError())), "; the whole file is ",
           utf8_of(std::exchange(temporary_, {})));
    }
  }
  temporary_.clear();
}

}  // namespace reel::detail
