// The functions that the rows of primitives.h name.
#include "core/outputs.h"

#include <reel/detail/from_ranges.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>

#include <array>
#include <cassert>
#include <cstring>

#include "core/counters.h"
#include "core/evaluate.h"
#include "core/gpu.h"
#include "kernels/loops.h"

namespace reel::detail {
namespace {

// The inputs that outputs may reuse.

using Reusable = std::optional<size_t>;

Reusable no_input(Attributes /*attributes*/, size_t /*input_count*/, size_t /*k*/) { return {}; }
Reusable first_input(Attributes /*attributes*/, size_t /*input_count*/, size_t /*k*/) { return 0; }

Reusable sum_addend(Attributes /*attributes*/, size_t input_count, size_t /*k*/) {
  return input_count > 1 ? Reusable(1) : Reusable();
}

Reusable full_addend(Attributes attributes, size_t input_count, size_t /*k*/) {
  return input_count > 2 && !attributes.as<MatmulAttrs>().row_addend ? Reusable(2) : Reusable();
}

Reusable old_state(Attributes /*attributes*/, size_t input_count, size_t k) {
  const size_t input = k == 0 ? 0 : k + 3;
  return input < input_count ? Reusable(input) : Reusable();
}

// The outputs of kernels.

/// In the dtype of the first input.
Tensor fresh(const Call& call, int device, const Shape& shape, Order order = Order::row_major) {
  return allocate(about(call.prim).name, shape, call.input(0).dtype(), device, order);
}

Tensor fresh(const char* op, const Blank& blank) {
  return allocate(op, blank.shape, blank.dtype, blank.device.index);
}

Tensor fresh_like(const Tensor& model) {
  const Layout& layout = layout_of(model);
  return allocate_like(layout, layout.dtype, layout.device);
}

Tensor like_first(const Call& call, int device, size_t /*k*/) {
  return fresh(call, device, call.input(0).shape());
}

Tensor like_second(const Call& call, int device, size_t /*k*/) {
  return fresh(call, device, call.input(1).shape());
}

Tensor copy_of_first(const Call& call, int /*device*/, size_t /*k*/) {
  Tensor copy = fresh_like(call.input(0));
  copy_elements(layout_of(copy), layout_of(call.input(0)));
  return copy;
}

Tensor converted(const Call& call, int device, size_t /*k*/) {
  const auto& attrs = call.attributes.as<ConvertAttrs>();
  if (attrs.order == Order::any) return allocate_like(layout_of(call.input(0)), attrs.to, device);
  return allocate("convert", call.input(0).shape(), attrs.to, device, attrs.order);
}

Tensor counted(const Call& call, int /*device*/, size_t /*k*/) {
  return fresh("iota", call.attributes.as<IotaAttrs>().blank);
}

Tensor drawn(const Call& call, int /*device*/, size_t /*k*/) {
  return fresh("random", call.attributes.as<RandomAttrs>().blank);
}

Tensor reduced(const Call& call, int device, size_t /*k*/) {
  const auto& attrs = call.attributes.as<ReduceAttrs>();
  Shape shape;
  for (int axis = 0; axis < rank_of(attrs.from); ++axis) {
    const bool is_reduced = attrs.axes >> axis & 1;
    if (!is_reduced || attrs.keepdim) shape.push_back(is_reduced ? 1 : attrs.from[axis]);
  }
  return fresh(call, device, shape);
}

Tensor indices(const Call& call, int device, size_t /*k*/) {
  return allocate(about(call.prim).name, call.inputs.back()->shape(), i64, device);
}

Tensor ranked(const Call& call, int device, size_t /*k*/) {
  Shape shape = call.input(0).shape();
  shape.set(-1, std::min(shape[-1], call.attributes.as<SortAttrs>().count));
  return allocate("sort", shape, i64, device);
}

Tensor spectrum(const Call& call, int device, size_t /*k*/) {
  const auto& attrs = call.attributes.as<FourierAttrs>();
  Shape shape = call.input(0).shape();
  shape.set(attrs.axis, attrs.output_size());
  const bool is_real = attrs.kind == FourierAttrs::Kind::to_real;
  return fresh(call, device, is_real ? shape : sub_shape({2}, 0, 1, shape));
}

Tensor matrix_product(const Call& call, int device, size_t /*k*/) {
  const auto& attrs = call.attributes.as<MatmulAttrs>();
  Shape shape = call.input(0).shape();
  if (attrs.transpose_a) shape.set(-2, shape[-1]);
  shape.set(-1, call.input(1).size(attrs.transpose_b ? -2 : -1));
  return fresh(call, device, shape);
}

Tensor convolved(const Call& call, int device, size_t /*k*/) {
  const auto& [rows, columns, groups] = call.attributes.as<ConvAttrs>();
  const Shape shape{call.input(0).size(0), call.input(1).size(0), rows.out, columns.out};
  return fresh(call, device, shape, Order::image);
}

Tensor deconvolved(const Call& call, int device, size_t /*k*/) {
  const auto& [rows, columns, groups] = call.attributes.as<ConvAttrs>();
  const Shape shape{call.input(0).size(0), call.input(1).size(1) * groups, rows.in, columns.in};
  return fresh(call, device, shape, Order::image);
}

Tensor filters(const Call& call, int device, size_t /*k*/) {
  const auto& [rows, columns, groups] = call.attributes.as<ConvAttrs>();
  const Shape shape{call.input(1).size(1), call.input(0).size(1) / groups, rows.kernel,
                    columns.kernel};
  return fresh(call, device, shape, Order::image);
}

Tensor pooled(const Call& call, int device, size_t k) {
  const auto& attrs = call.attributes.as<PoolAttrs>();
  const Tensor& x = call.input(0);
  const Shape shape{x.size(0), x.size(1), attrs.rows.out, attrs.columns.out};
  return allocate(about(call.prim).name, shape, k == 0 ? x.dtype() : i32, device, Order::image);
}

Tensor unpooled(const Call& call, int device, size_t /*k*/) {
  const auto& attrs = call.attributes.as<PoolAttrs>();
  const Tensor& dy = call.input(0);
  return fresh(call, device, {dy.size(0), dy.size(1), attrs.rows.in, attrs.columns.in},
               Order::image);
}

Tensor normalized(const Call& call, int device, size_t k) {
  Shape shape = call.input(0).shape();
  if (k == 1) shape.set(-1, 3);  // the statistics of each row
  return fresh(call, device, shape);
}

Tensor by_channels(const Call& call, int device, size_t k) {
  const Tensor& x = call.input(0);
  if (k == 0) return like_first(call, device, k);
  return fresh(call, device, {x.size(0), x.size(2), call.prim == Prim::channel_norm ? 4 : 2});
}

Tensor lu_factors(const Call& call, int device, size_t /*k*/) {
  Shape shape = call.input(0).shape();
  shape.set(-1, lu_row_length(shape[-1]));
  return allocate("lu", shape, f64, device);
}

Tensor one_a_matrix(const Call& call, int device, size_t /*k*/) {
  return fresh(call, device, sub_shape(call.input(0).shape(), 0, call.input(0).ndim() - 2));
}

Tensor stacked_factors(const Call& call, int device, size_t /*k*/) {
  Shape shape = call.input(0).shape();
  const int64_t m = shape[-2], n = shape[-1];
  shape.set(-2, m + (call.prim == Prim::eigh ? 0 : n) + (call.prim == Prim::qr ? 0 : 1));
  shape.set(-1, std::min(m, n));
  return fresh(call, device, shape);
}

Tensor transposed(const Call& call, int device, size_t /*k*/) {
  const Tensor& a = call.input(0);
  return fresh(call, device, sub_shape(a.shape(), 0, a.ndim() - 2, {a.size(-1), a.size(-2)}));
}

Tensor class_losses(const Call& call, int device, size_t k) {
  return k == 1 ? like_first(call, device, k) : like_second(call, device, k);
}

/// With rows of that width, and its other axes in the order of the model's. Heads that were views
/// of one row thus come to lie side by side again.
Tensor like_heads(const Call& call, const Tensor& model, int64_t width) {
  const Layout& heads = layout_of(model);
  Shape shape = model.shape();
  shape.set(-1, width);
  Tensor made = fresh(call, heads.device, shape);
  const auto axes = axes_by_stride(heads);
  if (heads.strides[heads.rank - 1] != 1 ||
      std::count(heads.strides, heads.strides + heads.rank, 0))
    return made;
  Array& own = *Access::array(made);
  for (int64_t k = heads.rank - 1, stride = width; k >= 0; --k) {
    if (axes[k] != heads.rank - 1)
      own.strides[axes[k]] = std::exchange(stride, stride * own.sizes[axes[k]]);
  }
  classify(own);
  return made;
}

Tensor sampled(const Call& call, int device, size_t /*k*/) {
  return fresh(call, device, sub_shape(call.input(0).shape(), 0, 2, {call.input(1).size(1)}));
}

Tensor unsampled(const Call& call, int device, size_t k) {
  Shape shape = call.input((k + 1) % 3).shape();
  if (k == 2 && !call.attributes.as<SampleAttrs>().wants_images) shape.set(1, 0);
  return fresh(call, device, shape);
}

Tensor attended(const Call& call, int /*device*/, size_t /*k*/) {
  return like_heads(call, call.input(0), call.input(2).size(-1));
}

Tensor unattended(const Call& call, int /*device*/, size_t k) {
  return like_heads(call, call.input(k), call.input(k).size(-1));
}

Tensor unrolled(const Call& call, int device, size_t k) {
  const auto& cell = call.attributes.as<RecurrentAttrs>();
  const int64_t length = call.input(0).size(0), samples = call.input(0).size(1),
                units = call.input(1).size(1);
  return k == 0 ? fresh(call, device, {cell.parts(), length, samples, units})
                : fresh(call, device, {length, samples, cell.keeps ? cell.kept() * units : 0});
}

Tensor rolled_back(const Call& call, int device, size_t k) {
  const Tensor& states = call.input(0);
  if (k == 1) return fresh(call, device, {2, states.size(2), states.size(3)});
  if (k == 2 && call.attributes.as<RecurrentAttrs>().is_lstm) return {};
  return fresh(call, device, {states.size(1), states.size(2), call.input(2).size(0)});
}

Tensor updated(const Call& call, int /*device*/, size_t k) {
  const Reusable state = old_state(call.attributes, call.inputs.size(), k);
  return state ? fresh_like(call.input(*state)) : Tensor();
}

// The results of the moving primitives.

Tensor viewed(const Call& call, int /*device*/, size_t /*k*/) {
  const Tensor& x = call.input(0);
  return share_elements(x, view_layout(layout_of(x), call.attributes.as<ViewAttrs>()));
}

Tensor reshaped(const Call& call, int device, size_t /*k*/) {
  const Tensor& x = call.input(0);
  const Shape& shape = call.attributes.as<ReshapeAttrs>().to;
  Layout layout;
  if (reshaped_layout(layout_of(x), shape, layout)) return share_elements(x, layout);
  Tensor packed = fresh(call, device, x.shape());
  copy_elements(layout_of(packed), layout_of(x));
  Array& own = *Access::array(packed);
  reshaped_layout(own, shape, layout);
  static_cast<Layout&>(own) = layout;
  return packed;
}

Tensor overwritten(const Call& call, int device, size_t k) {
  Tensor result = may_overwrite(call, 0) ? call.input(0).detach() : copy_of_first(call, device, k);
  copy_elements(view_layout(layout_of(result), call.attributes.as<ViewAttrs>()),
                layout_of(call.input(1)));
  return result;
}

Tensor joined(const Call& call, int device, size_t /*k*/) {
  const int64_t* words = &call.attributes.as<int64_t>();
  const auto axis = static_cast<int>(words[0]);
  Shape shape = call.input(0).shape();
  shape.set(axis, words[call.inputs.size() + 1]);
  const bool are_images = std::ranges::all_of(
      call.inputs, [](const Tensor* piece) { return has_channels_last(layout_of(*piece)); });
  Tensor whole = fresh(call, device, shape, are_images ? Order::image : Order::row_major);
  for (const Tensor* piece : call.inputs) {
    const ViewAttrs place = range_view(shape, axis, *++words, piece->size(axis));
    copy_elements(view_layout(layout_of(whole), place), layout_of(*piece));
  }
  return whole;
}

Tensor filled_in(const Call& call, int /*device*/, size_t /*k*/) {
  const auto& [blank, value] = call.attributes.as<FillAttrs>();
  Tensor result = fresh("full", blank);
  copy_elements(layout_of(result), layout_of(scalar_tensor(value, blank.dtype)));
  return result;
}

Tensor transfer(const Tensor& x, Device to) {
  const Layout& source = layout_of(x);
  if (!source.dense) {
    const Tensor packed = allocate_like(source, source.dtype, source.device);
    copy_elements(layout_of(packed), source);
    return transfer(packed, to);
  }
  if (source.device >= 0 && to.is_gpu()) return transfer(transfer(x, cpu), to);
  Tensor result = allocate_like(source, source.dtype, to.index);
  const Layout& target = layout_of(result);
  const size_t bytes = static_cast<size_t>(source.numel) * size_of(source.dtype);
  if (!to.is_gpu()) {
    ++gpu_counts[source.device].host_reads;
    check_gpu("to", loaded_gpu_module().download(source.device, target.data, source.data, bytes));
  } else if (source.rank == 0) {
    copy_elements(target, source);  // by value, in a kernel's arguments
  } else if (bytes > 0) {
    check_gpu("to", loaded_gpu_module().upload(to.index, target.data, source.data, bytes));
  }
  return result;
}

Tensor transferred(const Call& call, int /*device*/, size_t /*k*/) {
  return transfer(call.input(0), call.attributes.as<TransferAttrs>().to);
}

/// By their members where the struct compares itself, so that its padding does not count.
template <class A>
bool are_equal(Attributes a, Attributes b) {
  if (a.size != b.size || a.size == 0) return a.size == b.size;
  if constexpr (std::equality_comparable<A>) {
    return a.as<A>() == b.as<A>();
  } else {
    static_assert(std::is_empty_v<A> || std::has_unique_object_representations_v<A>);
    return std::memcmp(a.bytes, b.bytes, a.size) == 0;
  }
}

constexpr auto structures = [] {
  std::array<Structure, primitive_count> table{};
#define REEL_ROW(name, Attrs, outputs, order, from, fails, output, reuse) \
  table[index_of(Prim::name)] = {output, reuse, are_equal<Attrs>};
  REEL_STRUCTURED_PRIMITIVES(REEL_ROW)
#undef REEL_ROW
  return table;
}();

}  // namespace

const Structure& structure_of(Prim prim) {
  assert(!is_elementwise(prim));
  return structures[index_of(prim)];
}

}  // namespace reel::detail
