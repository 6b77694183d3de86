// A vector whose memory comes from reel's cache, for the short lists of a hot path.
#pragma once

#include <reel/detail/visibility.h>

#include <cstddef>
#include <vector>

REEL_API_BEGIN

namespace reel::detail {

void* take_pooled(size_t bytes);
void return_pooled(void* memory, size_t bytes) noexcept;

template <class T>
struct PooledAllocator {
  using value_type = T;
  PooledAllocator() = default;
  template <class U>
  PooledAllocator(const PooledAllocator<U>& /*other*/) {}
  T* allocate(size_t count) { return static_cast<T*>(take_pooled(count * sizeof(T))); }
  void deallocate(T* memory, size_t count) { return_pooled(memory, count * sizeof(T)); }
  bool operator==(const PooledAllocator&) const = default;
};

template <class T>
using PooledList = std::vector<T, PooledAllocator<T>>;

}  // namespace reel::detail

REEL_API_END
