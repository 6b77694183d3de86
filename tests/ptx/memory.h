// The device's memory, and what it knows of each byte.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace ptx {

enum class Use { read, write, atomic };

/// Names one thread between two barriers. Stamps rise: each block, and each barrier in it, takes
/// one for every thread. 0 stands for nobody, and 1 for work that has ended.
using Stamp = uint32_t;
inline constexpr Stamp ended = 1;

/// Who makes an access.
struct Visitor {
  Stamp own = ended;
  Stamp launch = 0, block = 0, barrier = INT32_MAX;  // the first stamps of those that it is in

  /// Whether nothing orders that thread's access with this one's.
  [[nodiscard]] bool races_with(Stamp other) const {
    return other != own && (other - launch < block - launch || other >= barrier);
  }
};

/// Bytes whose every access is checked for bounds, initialization and races.
class Region {
 public:
  explicit Region(size_t bytes);

  char* reach(uint64_t offset, size_t bytes, Use use, const Visitor& visitor);
  /// Lets stamps start again.
  void forget_visitors();
  [[nodiscard]] size_t size() const { return size_; }

 private:
  size_t size_;
  std::unique_ptr<char, void (*)(void*)> block_;  // from calloc, so untouched pages cost nothing
  Stamp *writers_, *readers_;
  char* data_;
};

/// A device address has bit 62 set and bit 63 clear, which no x86-64 CPU can follow. It holds the
/// number of its allocation, and none is used twice.
class Memory {
 public:
  /// Null if the device is full.
  void* allocate(size_t bytes);
  /// False unless that is the start of a live allocation.
  bool free(void* address);
  /// Host memory that kernels can reach.
  void* pin(size_t bytes);
  [[nodiscard]] bool is_pinned(uint64_t address, size_t bytes) const;

  char* reach(uint64_t address, size_t bytes, Use use, const Visitor& visitor);
  /// For a copy or a library, which runs alone.
  char* reach(const void* address, size_t bytes, Use use) {
    return reach(reinterpret_cast<uint64_t>(address), bytes, use, {});
  }

  /// The first of `count` new stamps.
  Stamp take_stamps(uint32_t count);
  /// The stamp that a launch starts at.
  Stamp start_launch();

 private:
  std::vector<std::unique_ptr<Region>> regions_;
  std::vector<std::vector<char>> pinned_;
  size_t used_ = 0;
  Stamp next_stamp_ = ended + 1;
};

Memory& memory();

}  // namespace ptx
