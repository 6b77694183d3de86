// The caching allocator for host memory: tensors, tape entries and kernels' scratch space.
#pragma once

#include <reel/detail/pooled_list.h>
#include <reel/detail/visibility.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

inline constexpr size_t block_alignment = 64;

/// Sizes go in steps of 64 bytes up to 1 KiB, then in eight steps to each doubling.
constexpr int size_class_of(size_t bytes) {
  if (bytes <= 1024) return bytes == 0 ? 0 : static_cast<int>((bytes - 1) / 64);
  const int shift = static_cast<int>(std::bit_width(bytes - 1)) - 4;
  return 8 * (shift - 6) + static_cast<int>((bytes - 1) >> shift);
}

constexpr size_t bytes_of_class(int size_class) {
  const auto index = static_cast<size_t>(size_class);
  return index < 16 ? 64 * (index + 1) : (index % 8 + 9) << (index / 8 + 5);
}

inline constexpr size_t largest_block = SIZE_MAX / (sizeof(size_t) == 8 ? 4 : 2) + 1;
inline constexpr int size_class_count = size_class_of(largest_block) + 1;
inline constexpr int small_class_count = size_class_of(size_t{64} << 10) + 1;

struct FreeBlock {
  FreeBlock* next;
};

/// Small blocks that one thread reuses without a lock.
struct ThreadCache {
  size_t room = 0;  // bytes that it may still take; 0 before the thread enrols and after it ends
  FreeBlock* lists[small_class_count] = {};
};

extern constinit thread_local ThreadCache thread_cache;

/// Throws for more bytes than a system with addresses of 32 bits can give.
[[noreturn]] void refuse_block(int64_t bytes);
inline size_t addressable(int64_t bytes) {
  if (sizeof(size_t) < 8 && static_cast<uint64_t>(bytes) >= largest_block - 1024)
    refuse_block(bytes);
  return static_cast<size_t>(bytes);
}

void* take_shared_block(int size_class);
void return_shared_block(void* block, int size_class) noexcept;

/// Frees cached blocks until at most `bytes` of them are left.
void trim_cached_blocks(size_t bytes);

/// Whether the library was built with AddressSanitizer. A program and the library hand blocks to
/// each other and may differ in that, so the inline code here must not go by its own flags.
extern const bool poisons_blocks;
/// Makes AddressSanitizer report any access to the block past its first `bytes`.
[[gnu::cold]] void poison_past(void* block, int size_class, size_t bytes) noexcept;

/// `bytes` of uninitialized memory, where `size_class` is `size_class_of(bytes)`.
inline void* take_block(int size_class, size_t bytes) {
  void* block = nullptr;
  if (size_class < small_class_count && thread_cache.lists[size_class]) [[likely]] {
    block = thread_cache.lists[size_class];
    thread_cache.lists[size_class] = thread_cache.lists[size_class]->next;
    thread_cache.room += bytes_of_class(size_class);
  } else {
    block = take_shared_block(size_class);
  }
  if (poisons_blocks) poison_past(block, size_class, bytes);
  return block;
}

inline void return_block(void* block, int size_class) noexcept {
  const size_t bytes = bytes_of_class(size_class);
  if (poisons_blocks) poison_past(block, size_class, 0);
  if (size_class >= small_class_count || thread_cache.room < bytes) [[unlikely]] {
    return return_shared_block(block, size_class);
  }
  thread_cache.room -= bytes;
  static_cast<FreeBlock*>(block)->next = thread_cache.lists[size_class];
  thread_cache.lists[size_class] = static_cast<FreeBlock*>(block);
}

}  // namespace reel::detail

REEL_INTERNAL_END
