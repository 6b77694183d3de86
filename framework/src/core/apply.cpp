#include "core/apply.h"

#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/outputs.h"
#include "core/timings.h"

namespace reel::detail {

constinit thread_local ThreadModes modes;

namespace {

/// Whether a kernel on a GPU takes this rank-0 CPU input by value, as it would a number.
bool passes_by_value(const Call& call, size_t i) {
  if (modes.taping && call.input(i).requires_grad()) return false;  // its gradient must return
  return is_elementwise(call.prim) || (call.prim == Prim::overwrite && i == 1) ||
         (call.prim == Prim::update && (i == 2 || i == 3));
}

/// Input i on the device and in the order that the kernel needs; undefined if it is so already.
Tensor conformed(const Call& call, size_t i, int device) {
  const Tensor& input = call.input(i);
  const Layout& layout = layout_of(input);
  const Primitive& primitive = about(call.prim);
  if (layout.dtype == f32 && call.prim != Prim::update && widens(f32, f64)) {
    const auto is_wide = [](const Tensor* other) { return other->dtype() == f64; };
    if (std::ranges::any_of(call.inputs, is_wide)) return input.to(f64);
  }
  if (layout.device != device) {
    if (layout.device >= 0 || layout.rank != 0) {
      fail(primitive.name, "devices differ: ", Device{device}, " and ", input.device(),
           "; move one with to()");
    }
    return passes_by_value(call, i) ? Tensor() : input.to(Device{device});
  }
  if (primitive.order == Order::any || i < primitive.first_ordered || layout.rank == 0) return {};
  if (primitive.order == Order::like_first && i > 0) {
    const bool fits = same_order(layout, layout_of(call.input(0)));
    return fits ? Tensor() : ordered_like(input, call.input(0));
  }
  if (primitive.order == Order::like_first ? layout.dense : has_order(layout, primitive.order)) {
    return {};
  }
  const Order order = primitive.order == Order::like_first ? Order::any : primitive.order;
  return apply(Prim::convert, ConvertAttrs{layout.dtype, layout.dtype, order}, input);
}

/// If some input does not suit the kernel, applies the call to a copy that does and returns true.
bool apply_conformed(const Call& call, int device, Tensor* outputs) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Tensor replacement = conformed(call, i, device);
    if (!replacement.defined()) continue;
    PooledList<const Tensor*> inputs(call.inputs.begin(), call.inputs.end());
    inputs[i] = &replacement;
    const uint32_t donated = call.donated | (i < 32 ? 1U << i : 0);
    apply({call.prim, call.attributes, inputs, donated, call.goes_to_cells, call.writes_through},
          outputs);
    return true;
  }
  return false;
}

}  // namespace

StoredAttributes::StoredAttributes(Attributes attributes)
    : words_((attributes.size + 7) / 8), size_(attributes.size) {
  if (size_ > 0) std::memcpy(words_.data(), attributes.bytes, size_);
}

bool same_attributes(Prim prim, Attributes a, Attributes b) {
  return is_elementwise(prim) || structure_of(prim).are_equal(a, b);
}

std::optional<bool> are_indices_in_range(const Call& call) {
  const bool is_loss = call.prim == Prim::cross_entropy;
  if (!is_loss && call.prim != Prim::gather && call.prim != Prim::scatter_add) return {};
  const Array& index = layout_of(call.input(1));
  if (is_pending(index) || index.device >= 0 || !index.dense || index.dtype != i64) return {};
  const int64_t size =
      is_loss ? layout_of(call.input(0)).sizes[1] : call.attributes.as<IndexAttrs>().bound;
  const int64_t least = !is_loss && call.attributes.as<IndexAttrs>().wraps ? -size : 0;
  const int64_t ignored = is_loss ? call.attributes.as<CrossEntropyAttrs>().ignore_index : 0;
  return std::none_of(index.as<int64_t>(), index.as<int64_t>() + index.numel,
                      [&](int64_t at) { return (at < least || at >= size) && at != ignored; });
}

void apply(const Call& call, Tensor* outputs) {
  if (modes.observer && modes.observer->intercept_call(call, outputs)) [[unlikely]]
    return;
  const Primitive& primitive = about(call.prim);
  Node* tracked = nullptr;
  int device = -1;
  for (const Tensor* input : call.inputs) {
    if (Access::node(*input)) tracked = Access::node(*input);
    device = std::max<int>(device, layout_of(*input).device);
  }
  const bool is_particular = device >= 0 || primitive.order != Order::any || is_inspected();
  if (is_particular && apply_conformed(call, device, outputs)) return;
  if (modes.observer && call.donated) [[unlikely]] {
    // It must see the inputs.
    return apply({call.prim, call.attributes, call.inputs, 0, call.goes_to_cells}, outputs);
  }
  for (const Tensor* input : call.inputs) force(*input);

  const Timed timed(primitive.name, device);
  if (is_elementwise(call.prim)) {
    run_and_tape<true>(call, device, tracked, outputs);
  } else {
    run_and_tape<false>(call, device, tracked, outputs);
  }
  Observer::notify(&Observer::on_apply, call, std::span<const Tensor>(outputs, primitive.outputs));
}

}  // namespace reel::detail
