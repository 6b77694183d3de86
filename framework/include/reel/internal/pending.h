// Tensors whose elements have not been computed yet.
//
// A compiled function is checked by running its C++ with no kernels. Each op then returns a pending
// tensor, which has a layout and no memory. Nearly all of those are dropped unread. Any code that
// needs the elements of a tensor calls `force` first, so a pending one is right wherever it goes,
// on another thread too.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>

#include <atomic>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// Makes pending tensors, and knows how to compute them.
class Deferrer {
 public:
  /// Fills every pending tensor of this object that is still in use. Any thread may call it.
  virtual void settle() = 0;

 protected:
  ~Deferrer() = default;

  [[nodiscard]] Tensor pending_tensor(const Layout& layout);
  /// Waits for the threads that are inside `settle`. If a pending tensor may have left its thread,
  /// the deferrer calls this after it has filled the last one, and before it is destroyed.
  void await_visitors();

 private:
  friend void force_pending(const Array& array);
  std::atomic<int> visitors_ = 0;
};

inline bool is_pending(const Array& array) {
  return array.is_pending.load(std::memory_order_acquire);
}

[[gnu::cold]] void force_pending(const Array& array);

/// Returns the layout of a defined tensor, whose elements may then be read.
inline const Array& force(const Tensor& x) {
  if (is_pending(layout_of(x))) [[unlikely]]
    force_pending(layout_of(x));
  return layout_of(x);
}

/// Makes a pending tensor or a view, and every copy of it, show the elements of `value`.
void fill(const Tensor& x, const Tensor& value) noexcept;
/// Ends the wait of a pending tensor that cannot be computed. It then holds NaN, or zeros.
void abandon(const Tensor& x) noexcept;
bool is_abandoned(const Array& array);

}  // namespace reel::detail

REEL_INTERNAL_END
