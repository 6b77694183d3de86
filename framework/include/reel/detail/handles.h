// The two reference-counted things behind a Tensor: its elements and its entry on the tape.
#pragma once

#include <reel/detail/layout.h>
#include <reel/detail/visibility.h>

#include <atomic>
#include <cstdint>

REEL_API_BEGIN

namespace reel {
class Tensor;
struct BackwardOptions;
}  // namespace reel

namespace reel::detail {

class RefCount {
 public:
  void retain() { count_.fetch_add(1, std::memory_order_relaxed); }
  /// For an owner that no other thread can copy from meanwhile.
  void retain_privately() { unique() ? count_.store(2, std::memory_order_relaxed) : retain(); }
  /// True for the last owner, who skips the locked instruction: nobody else can be counting.
  bool release() { return unique() || count_.fetch_sub(1, std::memory_order_acq_rel) == 1; }
  [[nodiscard]] bool unique() const { return count_.load(std::memory_order_acquire) == 1; }

  [[nodiscard]] int32_t count() const { return count_.load(std::memory_order_acquire); }

 private:
  std::atomic<int32_t> count_ = 1;
};

struct ArrayOwnership {
  RefCount refs;
  std::atomic<bool> is_pending = false;  // see internal/pending.h
  int16_t size_class;                    // of the pooled block that starts with this array
  int64_t bytes;                         // of the elements that it owns; 0 for a view
  struct Array* base;                    // the owner, for a view
};

/// A layout and the ownership of its elements. On the CPU they follow it in the same block.
struct Array : ArrayOwnership, Layout {};

void destroy(Array* array) noexcept;

struct Call;

/// An entry on the tape, as far as the tensor core knows it. The autograd layer implements it.
class Node {
 public:
  /// A new entry for `call`, which has this node among its inputs and has not run yet.
  virtual Node* record(const Call& call) = 0;
  /// Hands a recorded entry the results of its call.
  virtual void save_outputs(const Tensor* outputs) noexcept = 0;
  virtual void backward(const Tensor& output, const BackwardOptions& options) = 0;
  virtual void destroy() noexcept = 0;

  RefCount refs;

 protected:
  ~Node() = default;
};

}  // namespace reel::detail

REEL_API_END
