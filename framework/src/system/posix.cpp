// What Linux, macOS and Emscripten have in common.
#include <pthread.h>
#include <reel/internal/system.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace reel::detail::system {

void* allocate_block(size_t alignment, size_t bytes) {
#ifdef __linux__
  // Huge pages spare a large block most page faults and TLB misses.
  constexpr size_t page = 4096, large = size_t{4} << 20;
  if (bytes >= large) {
    void* const block = std::aligned_alloc(page, bytes);
    if (block) madvise(block, bytes, MADV_HUGEPAGE);
    return block;
  }
#endif
  return std::aligned_alloc(alignment, bytes);
}

void free_block(void* block) { std::free(block); }

void trim_heap() {
#ifdef __GLIBC__  // the others do so by themselves
  malloc_trim(0);
#endif
}

int process_id() { return getpid(); }

void at_fork(Hook before, Hook in_parent, Hook in_child) {
  pthread_atfork(before, in_parent, in_child);
}

void prepare_for_workers() {}

std::FILE* create_file(const std::filesystem::path& path) {
  return std::fopen(path.c_str(), "wbxe");
}

}  // namespace reel::detail::system
