#include <reel/internal/blocks.h>
#include <reel/internal/scratch.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

namespace reel::detail {
namespace {

/// A thread that is in a call with a deadline.
struct alignas(64) ReserveSlot {
  std::atomic<bool> is_taken = false;
  std::atomic<size_t> user = 0;  // as `number_of_this_thread` gives it
  ScratchReserve* reserve = nullptr;
};
constinit std::array<ReserveSlot, 1024> reserve_slots;

/// An id is a number or an address on every system, and is never 0.
size_t number_of_this_thread() {
  const std::thread::id id = std::this_thread::get_id();
  static_assert(sizeof id <= sizeof(size_t) && std::is_trivially_copyable_v<std::thread::id>);
  size_t number = 0;
  std::memcpy(&number, &id, sizeof id);
  return number;
}

size_t whole_lines(size_t bytes) { return (bytes / block_alignment + 1) * block_alignment; }

}  // namespace

constinit std::atomic<size_t> ScratchReserve::used_slots_ = 0;

ScratchReserve::Use::Use(ScratchReserve& reserve) noexcept : slot_(0) {
  while (reserve_slots[slot_].is_taken.exchange(true, std::memory_order_acquire))
    slot_ = (slot_ + 1) % reserve_slots.size();
  reserve_slots[slot_].reserve = &reserve;
  reserve_slots[slot_].user.store(number_of_this_thread(), std::memory_order_relaxed);
  size_t used = used_slots_.load(std::memory_order_relaxed);
  while (used <= slot_ && !used_slots_.compare_exchange_weak(used, slot_ + 1)) {
  }
}

ScratchReserve::Use::~Use() {
  reserve_slots[slot_].user.store(0, std::memory_order_relaxed);
  reserve_slots[slot_].is_taken.store(false, std::memory_order_release);
}

ScratchReserve* ScratchReserve::find() {
  const size_t own = number_of_this_thread();
  for (size_t k = 0, used = used_slots_.load(std::memory_order_relaxed); k < used; ++k) {
    if (reserve_slots[k].user.load(std::memory_order_relaxed) == own)
      return reserve_slots[k].reserve;
  }
  return nullptr;
}

void ScratchReserve::make_room(size_t margin) { room_.resize(most_taken_ + margin); }

void* ScratchReserve::take(size_t bytes) {
  const size_t end = taken_ + whole_lines(bytes);
  void* const block = end <= room_.size() ? room_.data() + taken_ : take_pooled(bytes);
  most_taken_ = std::max(most_taken_, taken_ = end);
  return block;
}

void ScratchReserve::give_back(void* block, size_t bytes) noexcept {
  if (taken_ > room_.size()) return_pooled(block, bytes);
  taken_ -= whole_lines(bytes);
}

}  // namespace reel::detail
