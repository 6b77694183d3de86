#include <reel/detail/fail.h>
#include <reel/internal/blocks.h>
#include <reel/internal/builtins.h>
#include <reel/internal/system.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "core/counters.h"
#include "core/gpu.h"
#include "core/lifetime.h"
#include "core/process_lock.h"

#if defined(__SANITIZE_ADDRESS__)
#define REEL_ADDRESS_SANITIZER
#elif defined(__has_feature)  // Clang does not define GCC's macro
#if __has_feature(address_sanitizer)
#define REEL_ADDRESS_SANITIZER
#endif
#endif

#ifdef REEL_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace reel {
namespace detail {
namespace {

constexpr size_t thread_cache_bytes = size_t{2} << 20;

/// Free blocks for any thread. It keeps at most twice the most that was ever lent out, within
/// bounds, and makes room by freeing the size that was asked for longest ago.
class SharedCache {
 public:
  void* take(int size_class) {
    const std::lock_guard lock(process_mutex<SharedCache>());
    last_use_[size_class] = ++clock_;
    void* block = pop(size_class);
    if (block) {
      lend(bytes_of_class(size_class));
      REEL_PREFETCH(lists_[size_class]);  // a long tape takes it next
    }
    return block;
  }

  void count_new(size_t bytes) {
    const std::lock_guard lock(process_mutex<SharedCache>());
    lend(bytes);
  }

  void put(void* block, int size_class) {
    const std::lock_guard lock(process_mutex<SharedCache>());
    static_cast<FreeBlock*>(block)->next = lists_[size_class];
    lists_[size_class] = static_cast<FreeBlock*>(block);
    bytes_ += bytes_of_class(size_class);
    lent_ -= bytes_of_class(size_class);
    shrink_to(is_closed_ ? 0 : std::clamp(2 * most_lent_, size_t{32} << 20, size_t{1} << 30));
  }

  void trim(size_t bytes) {
    const std::lock_guard lock(process_mutex<SharedCache>());
    shrink_to(bytes);
  }

  void clear() {
    const std::lock_guard lock(process_mutex<SharedCache>());
    shrink_to(0);
    most_lent_ = lent_;
  }

  /// Frees all blocks, and from then on each one that is put back.
  void close() {
    const std::lock_guard lock(process_mutex<SharedCache>());
    is_closed_ = true;
    shrink_to(0);
  }

 private:
  void lend(size_t bytes) {
    lent_ += bytes;
    most_lent_ = std::max(most_lent_, lent_);
  }

  void* pop(int size_class) {
    FreeBlock* block = lists_[size_class];
    if (!block) return nullptr;
    lists_[size_class] = block->next;
    bytes_ -= bytes_of_class(size_class);
    return block;
  }

  void shrink_to(size_t limit) {
    if (bytes_ <= limit) return;
    limit -= limit / 16;  // so that a long run of small frees does not search each time
    while (bytes_ > limit) {
      int stalest = -1;
      for (int each = 0; each < size_class_count; ++each) {
        if (lists_[each] && (stalest < 0 || last_use_[each] < last_use_[stalest])) stalest = each;
      }
      while (bytes_ > limit && lists_[stalest]) system::free_block(pop(stalest));
    }
  }

  FreeBlock* lists_[size_class_count] = {};
  uint64_t last_use_[size_class_count] = {};
  uint64_t clock_ = 0;
  size_t bytes_ = 0, lent_ = 0, most_lent_ = 0;
  bool is_closed_ = false;
};

constinit SharedCache shared_cache;

void* from_system(size_t bytes) {
  void* block = system::allocate_block(block_alignment, bytes);
  if (block) shared_cache.count_new(bytes);
  return block;
}

void empty_thread_cache() {
  for (int size_class = 0; size_class < small_class_count; ++size_class) {
    while (FreeBlock* block = thread_cache.lists[size_class]) {
      thread_cache.lists[size_class] = block->next;
      thread_cache.room += bytes_of_class(size_class);
      shared_cache.put(block, size_class);
    }
  }
}

void close_thread_cache() {
  empty_thread_cache();
  thread_cache.room = 0;
}

/// A thread opens its cache only once, so a thread that is ending goes on without one.
void open_thread_cache() {
  static constinit thread_local bool done = false;
  if (std::exchange(done, true)) return;
  if (at_thread_end(close_thread_cache)) thread_cache.room = thread_cache_bytes;
  static constinit std::atomic_flag has_clean_up;
  if (!has_clean_up.test_and_set()) at_unload([] { shared_cache.close(); });
}

}  // namespace

constinit thread_local ThreadCache thread_cache;

#ifdef REEL_ADDRESS_SANITIZER
const bool poisons_blocks = true;

void poison_past(void* block, int size_class, size_t bytes) noexcept {
  __asan_poison_memory_region(block, bytes_of_class(size_class));
  __asan_unpoison_memory_region(block, std::max(bytes, sizeof(FreeBlock)));  // a list's link
}
#else
const bool poisons_blocks = false;

void poison_past(void* /*block*/, int /*size_class*/, size_t /*bytes*/) noexcept {}
#endif

void* take_shared_block(int size_class) {
  open_thread_cache();
  if (void* block = shared_cache.take(size_class)) return block;
  const size_t bytes = bytes_of_class(size_class);
  ++cpu_counts.allocations;
  if (void* block = from_system(bytes)) return block;
  release_cached_memory(cpu);
  if (void* block = from_system(bytes)) return block;
  refuse_block(static_cast<int64_t>(bytes));
}

std::atomic<CleanUp> release_constants = nullptr;

void trim_cached_blocks(size_t bytes) { shared_cache.trim(bytes); }

void refuse_block(int64_t bytes) {
  fail<OutOfMemory>("allocate", "out of memory on cpu: needs ", bytes, " bytes");
}

void* take_pooled(size_t bytes) { return take_block(size_class_of(bytes), bytes); }
void return_pooled(void* memory, size_t bytes) noexcept {
  return_block(memory, size_class_of(bytes));
}

void return_shared_block(void* block, int size_class) noexcept {
  shared_cache.put(block, size_class);
  // A full cache may be full of sizes that the thread no longer uses: start it afresh.
  if (size_class < small_class_count) empty_thread_cache();
}

}  // namespace detail

void release_cached_memory(Device device) {
  using namespace detail;
  if (device.is_gpu()) {
    const char* op = "release_cached_memory";
    return check_gpu(op, gpu_module(op, device).release_cache(device.index));
  }
  if (const CleanUp release = release_constants) release();
  empty_thread_cache();
  shared_cache.clear();
  system::trim_heap();
}

}  // namespace reel
