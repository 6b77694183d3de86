// A hash map from addresses, for the short-lived tables of a hot path.
#pragma once

#include <reel/detail/pooled_list.h>

#include <cstdint>

namespace reel::detail {

/// Uses open addressing in pooled memory, and never erases a key. Null is no key.
template <class T>
class AddressMap {
 public:
  /// The result is null if the key is absent, and lasts until the next `add`.
  [[nodiscard]] const T* find(const void* key) const {
    if (slots_.empty()) return nullptr;
    const Slot& slot = slots_[position_of(key)];
    return slot.key ? &slot.value : nullptr;
  }

  /// Adds a key that is absent.
  void add(const void* key, T value) {
    reserve_one();
    slots_[position_of(key)] = {key, value};
    ++count_;
  }

  /// After this call, the next `add` cannot fail.
  void reserve_one() {
    if (2 * count_ < slots_.size()) return;
    PooledList<Slot> old(slots_.empty() ? 32 : 4 * slots_.size());
    std::swap(old, slots_);
    for (const Slot& slot : old) {
      if (slot.key) slots_[position_of(slot.key)] = slot;
    }
  }

 private:
  struct Slot {
    const void* key;
    T value;
  };

  [[nodiscard]] size_t position_of(const void* key) const {
    const size_t mask = slots_.size() - 1;
    size_t at = (uint64_t{reinterpret_cast<uintptr_t>(key)} * 0x9E3779B97F4A7C15) >> 32 & mask;
    while (slots_[at].key && slots_[at].key != key) at = (at + 1) & mask;
    return at;
  }

  PooledList<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace reel::detail
