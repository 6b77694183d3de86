#include <fcntl.h>
#include <io.h>
#include <malloc.h>
#include <process.h>
#include <reel/internal/system.h>
#include <sys/stat.h>
#include <windows.h>

#include <algorithm>
#include <bit>

namespace reel::detail::system {

void* allocate_block(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }

void free_block(void* block) { _aligned_free(block); }

void trim_heap() {}  // the heap of Windows does so by itself

int usable_cpus() {
  DWORD_PTR own = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  return std::max(std::popcount(own), 1);
}

int process_id() { return _getpid(); }

void at_fork(Hook /*before*/, Hook /*in_parent*/, Hook /*in_child*/) {}

// A thread needs the loader's lock to end, and a library is unloaded under that lock.
void prepare_for_workers() {
  static const wchar_t inside = 0;
  HMODULE library = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     &inside, &library);
}

std::FILE* create_file(const std::filesystem::path& path) {
  const int file = _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY | _O_NOINHERIT,
                          _S_IREAD | _S_IWRITE);
  return file < 0 ? nullptr : _fdopen(file, "wb");
}

}  // namespace reel::detail::system
