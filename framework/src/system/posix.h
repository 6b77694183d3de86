// What the files of POSIX systems need of each one of those.
#pragma once

#include <reel/internal/descriptor.h>

namespace reel::detail {

/// A file starts with this while a save copies over it. The finished bytes lie beside it meanwhile,
/// if its folder can be written, and `open_for_reading` takes them in its place.
inline constexpr std::string_view unfinished_mark = "a save of this file was cut short";
std::filesystem::path finished_copy_of(const std::filesystem::path& path);

/// From each file's position until `from` ends. More than `most` bytes give EFBIG.
bool copy_all(const Descriptor& from, const Descriptor& to, uint64_t most = UINT64_MAX);

}  // namespace reel::detail

namespace reel::detail::system {

/// Whether the path stands for a file that is open, as /dev/stdout and /dev/fd/3 do. Its holder
/// would not see a new file of the same name.
bool names_open_file(const std::filesystem::path& path);
/// Where this process's open files show, by their numbers.
const char* folder_of_open_files();
/// Extended attributes, among which is the list of who else has access.
bool copy_attributes(const std::filesystem::path& from, const Descriptor& to);
/// Takes the room for so many bytes, where the file system can, and leaves the size as it is.
bool reserve_room(const Descriptor& file, int64_t bytes);
/// `write`, but a pipe that has lost its reader gives EPIPE, and no signal.
int64_t write_quietly(const Descriptor& file, std::string_view bytes);

}  // namespace reel::detail::system
