#include <reel/internal/pending.h>

#include <algorithm>
#include <thread>

#include "core/array.h"
#include "core/process_lock.h"

namespace reel::detail {
namespace {

/// A pending array has no elements, so its deferrer lies where a tiny array would keep those.
Deferrer*& deferrer_of(const Array& array) {
  return *reinterpret_cast<Deferrer**>(const_cast<Array*>(&array) + 1);
}

}  // namespace

Tensor Deferrer::pending_tensor(const Layout& layout) {
  Array* const array = new_header(layout);
  array->data = nullptr;
  array->is_pending.store(true, std::memory_order_relaxed);
  deferrer_of(*array) = this;
  return adopt(array);
}

void Deferrer::await_visitors() {
  // A thread that has seen a pending array holds this lock until it has counted itself.
  {
    const std::lock_guard lock(process_mutex<Deferrer>());
  }
  while (visitors_.load() > 0) std::this_thread::yield();
}

void force_pending(const Array& array) {
  std::unique_lock lock(process_mutex<Deferrer>());
  if (!is_pending(array)) return;
  Deferrer& deferrer = *deferrer_of(array);
  ++deferrer.visitors_;
  lock.unlock();
  try {
    deferrer.settle();
  } catch (...) {
    --deferrer.visitors_;
    throw;
  }
  --deferrer.visitors_;
}

void fill(const Tensor& x, const Tensor& value) noexcept {
  Array &array = *Access::array(x), &source = *Access::array(value);
  Array* const before = std::exchange(array.base, source.base ? source.base : &source);
  array.base->refs.retain();
  array.data = source.data;
  // Another thread may be reading the strides of a pending array, which nearly always stay.
  if (!has_same_strides(array, source)) static_cast<Layout&>(array) = source;
  array.is_pending.store(false, std::memory_order_release);
  if (before && before->refs.release()) destroy(before);
}

// It shows one element, which lies in its own header, so this takes no memory.
void abandon(const Tensor& x) noexcept {
  Array& array = *Access::array(x);
  array.data = &array + 1;
  array.device = static_cast<int8_t>(cpu.index);
  std::memset(array.data, is_floating(array.dtype) ? 0xFF : 0, sizeof(int64_t));
  std::ranges::fill(array.strides, 0);
  classify(array);
  array.is_pending.store(false, std::memory_order_release);
}

bool is_abandoned(const Array& array) {
  return !array.base && array.bytes == 0 && array.numel > 0 && !is_pending(array);
}

}  // namespace reel::detail
