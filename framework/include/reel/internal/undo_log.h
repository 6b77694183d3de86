// What some `put`s have written over, so that they can be taken back.
#pragma once

#include <reel/detail/layout.h>
#include <reel/detail/visibility.h>

#include <cstring>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

class UndoLog {
 public:
  /// To be called before the `put`. The memory of x must outlive the log's entries.
  void note(const Layout& x, const Layout& positions) {
    const auto size = static_cast<int64_t>(size_of(x.dtype));
    for (int64_t k = 0; k < positions.numel; ++k) {
      Element& old = elements_.emplace_back(
          Element{x.as<char>() + positions.as<int64_t>()[k] * size, size_of(x.dtype), 0});
      std::memcpy(&old.bits, old.address, old.size);
    }
  }

  void undo() noexcept {
    for (; !elements_.empty(); elements_.pop_back())
      std::memcpy(elements_.back().address, &elements_.back().bits, elements_.back().size);
  }
  [[nodiscard]] bool is_empty() const { return elements_.empty(); }
  void forget() noexcept { elements_.clear(); }

 private:
  struct Element {
    char* address;
    size_t size;
    uint64_t bits;
  };

  std::vector<Element> elements_;
};

}  // namespace reel::detail

REEL_INTERNAL_END
