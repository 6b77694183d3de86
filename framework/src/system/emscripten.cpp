#include <reel/internal/system.h>
#include <unistd.h>

#include "system/posix.h"

namespace reel::detail::system {

// In a browser, a new thread starts only once the main one is idle, so waiting for it would hang. A
// program that has made a pool of them asks for more with `set_num_threads`.
int usable_cpus() { return 1; }

bool names_open_file(const std::filesystem::path& /*path*/) { return false; }

const char* folder_of_open_files() { return "/proc/self/fd"; }

bool copy_attributes(const std::filesystem::path& /*from*/, const Descriptor& /*to*/) {
  return true;
}

bool reserve_room(const Descriptor& /*file*/, int64_t /*bytes*/) { return true; }

int64_t write_quietly(const Descriptor& file, std::string_view bytes) {
  return write(file.get(), bytes.data(), bytes.size());
}

}  // namespace reel::detail::system
