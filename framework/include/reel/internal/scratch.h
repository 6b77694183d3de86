// The memory that a kernel needs while it runs.
#pragma once

#include <reel/detail/pooled_list.h>
#include <reel/detail/visibility.h>
#include <reel/internal/blocks.h>

#include <atomic>
#include <cstdint>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// Scratch space that has been set aside, for calls with a deadline. While a thread uses one, its
/// kernels neither allocate nor share their work with other threads.
///
/// No thread-local variable leads to it. In a plug-in, the first use of one may allocate.
class ScratchReserve {
 public:
  /// Makes it this thread's until the end of the scope.
  class [[nodiscard]] Use {
   public:
    explicit Use(ScratchReserve& reserve) noexcept;
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    size_t slot_;
  };

  /// That of this thread, or null.
  static ScratchReserve* in_use() {
    return used_slots_.load(std::memory_order_relaxed) == 0 ? nullptr : find();
  }

  /// Sets aside the most that has been taken at one time, and `margin` bytes more.
  void make_room(size_t margin);
  /// What does not fit comes from the ordinary allocator.
  void* take(size_t bytes);
  /// Blocks come back in the opposite order.
  void give_back(void* block, size_t bytes) noexcept;

 private:
  static ScratchReserve* find();
  static std::atomic<size_t> used_slots_;

  PooledList<char> room_;
  size_t taken_ = 0, most_taken_ = 0;
};

/// Uninitialized elements for the length of a scope.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(int64_t count) { take(count); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_) reserve_ ? reserve_->give_back(data_, bytes_) : return_pooled(data_, bytes_);
  }

  /// For one that has no elements yet.
  T* take(int64_t count) {
    bytes_ = addressable(count * static_cast<int64_t>(sizeof(T)));
    reserve_ = ScratchReserve::in_use();
    return data_ = static_cast<T*>(reserve_ ? reserve_->take(bytes_) : take_pooled(bytes_));
  }
  [[nodiscard]] T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  size_t bytes_ = 0;
  ScratchReserve* reserve_ = nullptr;
  T* data_ = nullptr;
};

}  // namespace reel::detail

REEL_INTERNAL_END
