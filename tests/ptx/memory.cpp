#include "memory.h"

#include <algorithm>
#include <string>

#include "code.h"

namespace ptx {
namespace {

constexpr size_t capacity = size_t{2} << 30;
constexpr uint64_t device_bit = uint64_t{1} << 62;
constexpr int offset_bits = 34;
// An allocation starts in the middle of its range, so that an underrun is told as one.
constexpr uint64_t middle = uint64_t{1} << (offset_bits - 1);
/// In a reader's stamp: another thread has read too.
constexpr Stamp shared_read = Stamp{1} << 31;

}  // namespace

Region::Region(size_t bytes)
    : size_(bytes),
      block_(static_cast<char*>(std::calloc(bytes + 1, 2 * sizeof(Stamp) + 1)), std::free),
      writers_(reinterpret_cast<Stamp*>(block_.get())),
      readers_(writers_ + bytes),
      data_(reinterpret_cast<char*>(readers_ + bytes)) {}

char* Region::reach(uint64_t offset, size_t bytes, Use use, const Visitor& visitor) {
  if (offset > size_ || bytes > size_ - offset) {
    fault("out of bounds: " + std::to_string(bytes) + " bytes at offset " +
          std::to_string(static_cast<int64_t>(offset)) + " of " + std::to_string(size_));
  }
  // Neighbouring bytes mostly have one history, which is then judged once.
  for (size_t at = offset, end = at; at < offset + bytes; at = end) {
    const Stamp writer = writers_[at], reader = readers_[at];
    while (end < offset + bytes && writers_[end] == writer && readers_[end] == reader) ++end;
    if (use != Use::write && writer == 0) fault("a read of uninitialized memory");
    if (visitor.races_with(writer)) fault("a race with another thread's write");
    const Stamp first_reader = reader & ~shared_read;
    const bool has_other_reader =
        visitor.races_with(first_reader) || reader == (visitor.own | shared_read);
    if (use == Use::read) {
      std::fill(readers_ + at, readers_ + end,
                has_other_reader ? reader | shared_read : visitor.own);
    } else if (has_other_reader) {
      fault("a race with another thread's read");
    } else if (use == Use::write) {
      std::fill(writers_ + at, writers_ + end, visitor.own);
    }
  }
  return data_ + offset;
}

void Region::forget_visitors() {
  for (Stamp* stamp = writers_; stamp < readers_ + size_; ++stamp) {
    if (*stamp > ended) *stamp = ended;
  }
}

void* Memory::allocate(size_t bytes) {
  if (bytes > capacity - used_) return nullptr;
  used_ += bytes;
  regions_.push_back(std::make_unique<Region>(bytes));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(device_bit | (regions_.size() - 1) << offset_bits | middle);
}

bool Memory::free(void* address) {
  const uint64_t bits = reinterpret_cast<uint64_t>(address) ^ device_bit,
                 number = bits >> offset_bits;
  if (number >= regions_.size() || !regions_[number] || bits % (2 * middle) != middle) return false;
  used_ -= regions_[number]->size();
  regions_[number].reset();
  return true;
}

void* Memory::pin(size_t bytes) { return pinned_.emplace_back(bytes).data(); }

bool Memory::is_pinned(uint64_t address, size_t bytes) const {
  return std::ranges::any_of(pinned_, [&](const std::vector<char>& block) {
    const auto first = reinterpret_cast<uint64_t>(block.data());
    return address >= first && address + bytes <= first + block.size();
  });
}

char* Memory::reach(uint64_t address, size_t bytes, Use use, const Visitor& visitor) {
  const uint64_t number = (address ^ device_bit) >> offset_bits;
  if (number >= regions_.size()) {
    if (!is_pinned(address, bytes)) fault("an address that is not the device's");
    return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  if (!regions_[number]) fault("a use of freed memory");
  return regions_[number]->reach(address % (2 * middle) - middle, bytes, use, visitor);
}

Stamp Memory::take_stamps(uint32_t count) {
  if (next_stamp_ + count >= INT32_MAX) fault("a launch with too many threads to tell apart");
  next_stamp_ += count;
  return next_stamp_ - count;
}

Stamp Memory::start_launch() {
  if (next_stamp_ > INT32_MAX / 2) {
    for (const auto& region : regions_) {
      if (region) region->forget_visitors();
    }
    next_stamp_ = ended + 1;
  }
  return next_stamp_;
}

Memory& memory() {
  static auto* const one = new Memory;  // never destroyed: static tensors need it
  return *one;
}

}  // namespace ptx
