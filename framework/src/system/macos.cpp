#include <copyfile.h>
#include <fcntl.h>
#include <reel/internal/system.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "system/posix.h"

namespace reel::detail::system {

int usable_cpus() { return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1); }

bool names_open_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::equivalent(path.parent_path() / ".", folder_of_open_files(), ignored);
}

const char* folder_of_open_files() { return "/dev/fd"; }

bool copy_attributes(const std::filesystem::path& from, const Descriptor& to) {
  const Descriptor old(open(from.c_str(), O_RDONLY | O_CLOEXEC));
  return old.is_open() &&
         fcopyfile(old.get(), to.get(), nullptr, COPYFILE_ACL | COPYFILE_XATTR) == 0;
}

bool reserve_room(const Descriptor& file, int64_t bytes) {
  fstore_t room{.fst_flags = F_ALLOCATEALL, .fst_posmode = F_PEOFPOSMODE, .fst_length = bytes};
  return fcntl(file.get(), F_PREALLOCATE, &room) != -1 || errno != ENOSPC;
}

int64_t write_quietly(const Descriptor& file, std::string_view bytes) {
  fcntl(file.get(), F_SETNOSIGPIPE, 1);
  return write(file.get(), bytes.data(), bytes.size());
}

}  // namespace reel::detail::system
