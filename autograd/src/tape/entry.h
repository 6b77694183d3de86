// One record on the tape. It lives as long as the values that came from it.
#pragma once

#include <reel/internal/apply.h>

#include <memory>
#include <string>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

struct VariableState;

/// The payload of a leaf. Weak, since a taped gradient leads back to the leaf.
using LeafOwner = std::weak_ptr<VariableState>;

class CompoundOp;
/// The payload of a compound op's entry.
using SharedOp = std::shared_ptr<CompoundOp>;

/// A pooled block: this header, the inputs, the saved outputs, maybe a shape, then a payload.
class Entry final : public Node {
 public:
  enum class Kind : uint8_t {
    primitive,   // payload: its attributes
    leaf,        // of a Variable; payload: LeafOwner
    root,        // passes its gradient on to its input, if that is on the tape
    compound,    // payload: SharedOp
    projection,  // one output of the compound op that is its input; payload: which, as size_t
  };

  /// With a reference to the entry of each input and none of their values. The caller constructs
  /// the payload.
  static Entry* make(Kind kind, std::span<const Tensor* const> inputs, size_t payload_bytes,
                     int saved_outputs = 0);

  Node* record(const Call& call) override;
  void save_outputs(const Tensor* results) noexcept override;
  void backward(const Tensor& output, const BackwardOptions& options) override;
  void destroy() noexcept override;

  /// Drops the saved values and keeps the links.
  void release() noexcept;
  [[nodiscard]] std::string name() const;

  /// Notes that the program takes gradients in this value, and so treats it as a variable.
  void mark_as_target() {
    if (!has_been_target()) std::atomic_ref(is_target).store(1, std::memory_order_relaxed);
  }
  [[nodiscard]] bool has_been_target() {
    return std::atomic_ref(is_target).load(std::memory_order_relaxed) != 0;
  }

  /// An input's value is undefined unless the rule needs it.
  [[nodiscard]] Tensor* inputs() { return reinterpret_cast<Tensor*>(this + 1); }
  [[nodiscard]] Tensor* outputs() { return inputs() + input_count; }
  template <class T>
  [[nodiscard]] T& payload() const {
    return *reinterpret_cast<T*>(&output_shape() + (keeps_shape ? 1 : 0));
  }
  /// Only if it `keeps_shape`.
  [[nodiscard]] Shape& output_shape() const {
    return *reinterpret_cast<Shape*>(const_cast<Entry*>(this)->outputs() + output_count);
  }

  uint32_t input_count;
  union {
    uint64_t sequence;  // larger than that of any input
    Entry* next_dead;
  };
  Kind kind;
  Prim prim;
  Prim origin;  // `prim`, or the forward op whose derivative rule applied it
  uint8_t output_count;
  uint8_t scalar_inputs;  // a bit for each of the first inputs that has rank 0
  bool released : 1;
  bool keeps_shape : 1;  // as the tangent of some input may not have the output's shape
  uint8_t size_class;
  uint8_t is_target;  // threads may share an entry, so this is read and written atomically

 private:
  /// Of input i. If that fails, it destroys the new entry.
  void save_copy(size_t i, const Tensor& input);
};

inline Entry* entry_of(const Tensor& tensor) { return static_cast<Entry*>(Access::node(tensor)); }

/// The value of `tensor` under a new entry, whose one reference it takes over.
inline Tensor with_entry(const Tensor& tensor, Entry* entry) {
  Tensor result = Access::share(Access::array(tensor), nullptr);
  Access::node(result) = entry;
  return result;
}

/// Each entry that `tensor` depends on, once, starting with its own. It does not look behind those
/// whose `sequence` is at most `oldest`.
std::vector<Entry*> entries_behind(const Tensor& tensor, uint64_t oldest = 0);

/// The entry whose gradient this thread is computing, if any.
inline constinit thread_local const Entry* running_entry = nullptr;

}  // namespace reel::detail

REEL_INTERNAL_END
