// Computations that stand on the tape as one entry, with rules of their own.
#pragma once

#include <optional>

#include "tape/entry.h"

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// What the rules of an op are made of, from the most to the least that can be done with them.
enum class Transparency : uint8_t {
  primitives,   // they can be taped, traced and batched
  host_code,    // it can be taped, but takes one gradient at a time
  first_order,  // host code for both modes, which cannot be taped
  opaque,       // the same for reverse mode alone
};

/// The tape inside a compound op. Passes over it end at the sources, which stand for the op's
/// inputs, and are taped if the caller is taping.
struct InnerTape {
  Tensors outputs, sources;

  [[nodiscard]] Tensors pull_back(Tensors gradients, const std::vector<bool>& needed,
                                  bool retain) const;
  [[nodiscard]] Tensor pull_to_output(Tensors gradients, size_t k) const;
  [[nodiscard]] Tensors push_forward(const Tensors& tangents) const;
};

/// The values of `saved`, under the entries of an op's inputs if the caller is taping.
Tensors linked_to_inputs(Tensors saved, Entry& entry);

/// Products with the Jacobian of one output in one input.
struct ProductsWanted {
  size_t output, input;
  const Tensor& x;      // with the input's shape
  const Tensor& seeds;  // as for `jacobian_products`; undefined for the identity
  /// If defined, the products are with the Hessian of the output's inner product with this.
  Tensor weights = {};
};

/// A custom op, a compiled call, or a Jacobian. Throughout, undefined tensors stand for zeros.
class CompoundOp {
 public:
  virtual ~CompoundOp() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual Transparency transparency() const = 0;
  /// The gradients of the inputs that are `needed`, from those of the first outputs.
  virtual Tensors pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) = 0;
  /// The tangents of the outputs, from one for each input.
  virtual Tensors push_forward(Entry& entry, const Tensors& tangents) = 0;
  /// What the gradients of its other outputs add to that of output k, which they may come from.
  virtual Tensor pull_to_output(Entry& /*entry*/, Tensors /*gradients*/, size_t /*k*/) {
    return {};
  }
  /// Whether its users see each output reshaped, and not the output itself.
  [[nodiscard]] virtual bool hides_outputs() const { return false; }
  /// Off the tape, or undefined unless it has a faster way than a batch of `push_forward`.
  virtual Tensor products(const ProductsWanted& /*wanted*/) { return {}; }
  /// The gradient of an output with one element in one input, off the tape. It is empty unless the
  /// op has a faster way than `pull_back`.
  virtual std::optional<Tensor> gradient(size_t /*output*/, size_t /*input*/) { return {}; }
  /// How many small ops a pass through it runs as a program, which a batched pass would undo.
  [[nodiscard]] virtual int64_t compiled_op_count() const { return 0; }
  /// Its ops one by one, if it can show them.
  virtual std::optional<InnerTape> opened(Entry& /*entry*/) { return {}; }
  /// After a pass that retains nothing: whether no later pass may use it.
  virtual bool release() noexcept { return true; }
};

/// A new entry for `op`, in a tensor with no value.
Tensor tape_compound(SharedOp op, std::span<const Tensor* const> inputs);
Tensor tape_compound(SharedOp op, const Tensors& inputs);
/// Puts `output`, which is off the tape, on it as the result at `position` of such an entry.
void project(const Tensor& whole, size_t position, Tensor& output);

/// The entries that y leads to outside of the tape that begins at `root`: those of Variables, and
/// all that are older. The tensors have no values.
Tensors entries_around(const Tensor& y, const Tensor& root);

/// An op that only stands in the way: each pass through it throws an Error with that message.
SharedOp barrier(const char* op, const char* cause);

}  // namespace reel::detail

REEL_INTERNAL_END
