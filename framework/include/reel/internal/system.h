// What differs between operating systems. framework/src/system has a small file for each one, and a
// few that several share. Files are in descriptor.h.
#pragma once

#include <reel/detail/visibility.h>

#include <cstdio>
#include <filesystem>
#include <string>

REEL_INTERNAL_BEGIN

namespace reel::detail::system {

/// Null if there is no memory. `bytes` is a multiple of the alignment. A large block asks for huge
/// pages where there are such.
void* allocate_block(size_t alignment, size_t bytes);
void free_block(void* block);
/// Asks the C library to hand the memory of freed blocks back to the system.
void trim_heap();

/// How many processors this process may use, by its affinity and its quota.
int usable_cpus();
int process_id();

using Hook = void (*)();
/// As `pthread_atfork`, where a process can fork. Each may be null.
void at_fork(Hook before, Hook in_parent, Hook in_child);
/// Has `hook` called when this thread ends, while its thread-local variables still exist. The hook
/// is always the same. Returns false if the system cannot arrange that.
bool call_at_thread_end(Hook hook);
/// No thread calls that hook from now on.
void forget_thread_ends();
/// To be called before a worker starts. Where unloading a library cannot wait for its threads, that
/// library then stays.
void prepare_for_workers();

/// The function of that name in the CUDA module. If there is none, it gives null, and says why.
void* symbol_of_gpu_module(const char* name, std::string& why_none);
/// The routine of that name in LAPACK, or null.
void* symbol_of_lapack(const char* name);

/// A new file for writing, which no child process inherits. Null if it exists, with errno set.
std::FILE* create_file(const std::filesystem::path& path);

}  // namespace reel::detail::system

namespace reel::detail {

/// A path in UTF-8. On Windows, `string()` may throw, or give another encoding.
inline std::string utf8_of(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace reel::detail

REEL_INTERNAL_END
