#include "core/evaluate.h"

#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/detail/from_ranges.h>
#include <reel/detail/observer.h>

#include "core/gpu.h"

namespace reel::detail {
namespace {

/// Input i itself if the call may write over it, else fresh memory in the same order.
Tensor reuse_or_allocate(const Call& call, size_t i) {
  const Layout& input = layout_of(call.input(i));
  return may_overwrite(call, i) ? call.input(i).detach()
                                : allocate_like(input, input.dtype, input.device);
}

/// The same, holding the input's values.
Tensor reuse_or_copy(const Call& call, size_t i) {
  Tensor result = reuse_or_allocate(call, i);
  if (&layout_of(result) != &layout_of(call.input(i))) {
    copy_elements(layout_of(result), layout_of(call.input(i)));
  }
  return result;
}

Tensor concatenate(const Call& call, int device) {
  const int64_t* words = &call.attributes.as<int64_t>();
  const auto axis = static_cast<int>(words[0]);
  Shape shape = call.input(0).shape();
  shape.set(axis, words[call.inputs.size() + 1]);
  Tensor joined = allocate("cat", shape, call.input(0).dtype(), device);
  for (const Tensor* piece : call.inputs) {
    const ViewAttrs place = range_view(shape, axis, *++words, piece->size(axis));
    copy_elements(view_layout(layout_of(joined), place), layout_of(*piece));
  }
  return joined;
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

/// The primitives that have no kernel of their own.
Tensor move_elements(const Call& call, int device) {
  switch (call.prim) {
    case Prim::view: {
      const Tensor& x = call.input(0);
      return share_elements(x, view_layout(layout_of(x), call.attributes.as<ViewAttrs>()));
    }
    case Prim::reshape: {
      const Tensor& x = call.input(0);
      Layout layout;
      if (reshaped_layout(layout_of(x), call.attributes.as<ReshapeAttrs>().to, layout)) {
        return share_elements(x, layout);
      }
      Tensor packed = allocate("reshape", x.shape(), x.dtype(), device);
      copy_elements(layout_of(packed), layout_of(x));
      Array& own = *Access::array(packed);
      reshaped_layout(own, call.attributes.as<ReshapeAttrs>().to, layout);
      static_cast<Layout&>(own) = layout;
      return packed;
    }
    case Prim::overwrite: {
      Tensor result = reuse_or_copy(call, 0);
      copy_elements(view_layout(layout_of(result), call.attributes.as<ViewAttrs>()),
                    layout_of(call.input(1)));
      return result;
    }
    case Prim::fill: {
      const auto& [blank, value] = call.attributes.as<FillAttrs>();
      Tensor result = allocate("full", blank.shape, blank.dtype, blank.device.index);
      copy_elements(layout_of(result), layout_of(scalar_tensor(value, blank.dtype)));
      return result;
    }
    case Prim::cat:
      return concatenate(call, device);
    default:
      return transfer(call.input(0), call.attributes.as<TransferAttrs>().to);
  }
}

Shape reduced_shape(const ReduceAttrs& attrs) {
  Shape shape;
  for (int axis = 0; axis < rank_of(attrs.from); ++axis) {
    const bool reduced = attrs.axes >> axis & 1;
    if (!reduced || attrs.keepdim) shape.push_back(reduced ? 1 : attrs.from[axis]);
  }
  return shape;
}

Shape product_shape(const Call& call) {
  const auto& attrs = call.attributes.as<MatmulAttrs>();
  Shape shape = call.input(0).shape();
  if (attrs.transpose_a) shape.set(-2, shape[-1]);
  shape.set(-1, call.input(1).size(attrs.transpose_b ? -2 : -1));
  return shape;
}

Shape image_shape(const Call& call) {
  const Tensor& first = call.input(0);
  if (call.prim == Prim::conv || call.prim == Prim::conv_input_grad ||
      call.prim == Prim::conv_weight_grad) {
    const auto& [rows, columns, groups] = call.attributes.as<ConvAttrs>();
    const Tensor& second = call.input(1);
    if (call.prim == Prim::conv) return {first.size(0), second.size(0), rows.out, columns.out};
    if (call.prim == Prim::conv_input_grad) {
      return {first.size(0), second.size(1) * groups, rows.in, columns.in};
    }
    return {second.size(1), first.size(1) / groups, rows.kernel, columns.kernel};
  }
  const auto& pool = call.attributes.as<PoolAttrs>();
  const bool shrinks = call.prim == Prim::max_pool || call.prim == Prim::avg_pool;
  return {first.size(0), first.size(1), shrinks ? pool.rows.out : pool.rows.in,
          shrinks ? pool.columns.out : pool.columns.in};
}

/// Sets each output to memory of the right shape, dtype and order.
void prepare_outputs(const Call& call, int device, Tensor* out) {
  const char* name = about(call.prim).name;
  const auto fresh = [&](const Shape& shape, Order order = Order::row_major) {
    return allocate(name, shape, call.input(0).dtype(), device, order);
  };
  const auto blank = [&](const Blank& wanted) {
    return allocate(name, wanted.shape, wanted.dtype, wanted.device.index);
  };
  switch (call.prim) {
    case Prim::convert: {
      const auto& attrs = call.attributes.as<ConvertAttrs>();
      out[0] = attrs.order == Order::any
                   ? allocate_like(layout_of(call.input(0)), attrs.to, device)
                   : allocate(name, call.input(0).shape(), attrs.to, device, attrs.order);
      break;
    }
    case Prim::iota:
      out[0] = blank(call.attributes.as<IotaAttrs>().blank);
      break;
    case Prim::random: {
      out[0] = blank(call.attributes.as<RandomAttrs>().blank);
      const Layout& state = layout_of(call.input(0));
      const int64_t next[] = {state.as<int64_t>()[0], state.as<int64_t>()[state.strides[0]] + 1};
      out[1] = from_host(next, 2, i64, {2});
      break;
    }
    case Prim::reduce:
      out[0] = call.inputs.size() > 1 ? reuse_or_allocate(call, 1)
                                      : fresh(reduced_shape(call.attributes.as<ReduceAttrs>()));
      break;
    case Prim::argsort:
    case Prim::searchsorted:
      out[0] = allocate(name, call.inputs.back()->shape(), i64, device);
      break;
    case Prim::gather:
    case Prim::cross_entropy_grad:
    case Prim::solve:
    case Prim::solve_triangular:
      out[0] = fresh(call.input(1).shape());
      break;
    case Prim::scatter_add:
      out[0] = reuse_or_copy(call, 0);
      break;
    case Prim::matmul: {
      const bool in_place = call.inputs.size() > 2 && may_overwrite(call, 2) &&
                            !call.attributes.as<MatmulAttrs>().row_addend;
      out[0] = in_place ? call.input(2).detach() : fresh(product_shape(call));
      break;
    }
    case Prim::max_pool:
      out[1] = allocate(name, image_shape(call), i32, device, Order::image);
      [[fallthrough]];
    case Prim::conv:
    case Prim::conv_input_grad:
    case Prim::conv_weight_grad:
    case Prim::max_pool_grad:
    case Prim::avg_pool:
    case Prim::avg_pool_grad:
      out[0] = fresh(image_shape(call), Order::image);
      break;
    case Prim::softmax_grad:
      out[0] = reuse_or_allocate(call, 0);
      break;
    case Prim::layer_norm: {
      Shape shape = call.input(0).shape();
      out[0] = fresh(shape);
      shape.set(-1, 3);
      out[1] = fresh(shape);
      break;
    }
    case Prim::cross_entropy:
      out[0] = fresh(call.input(1).shape());
      out[1] = fresh(call.input(0).shape());
      out[2] = fresh(call.input(1).shape());
      break;
    case Prim::update:
      out[0] = reuse_or_allocate(call, 0);
      for (size_t i = 4; i < call.inputs.size(); ++i) out[i - 3] = reuse_or_allocate(call, i);
      break;
    default:
      for (int k = 0; k < about(call.prim).outputs; ++k) out[k] = fresh(call.input(0).shape());
  }
}

}  // namespace

void launch_on_gpu(int device, const Launch& launch) {
  ++gpu_counts[device].kernel_launches;
  check_gpu(about(launch.prim).name, loaded_gpu_module().launch(device, &launch));
}

void copy_elements(const Layout& to, const Layout& from) {
  if (to.numel != 0) launch_on(to.device, {Prim::convert, 1, nullptr, {&from}, {&to}});
}

void evaluate_structured(const Call& call, int device, Tensor* outputs) {
  if (call.prim >= Prim::view) {
    outputs[0] = move_elements(call, device);
    return;
  }
  prepare_outputs(call, device, outputs);
  if (outputs[0].empty()) return;
  Launch launch{call.prim, static_cast<int>(call.inputs.size()), call.attributes.bytes, {}, {}};
  for (int i = 0; i < launch.input_count; ++i) launch.inputs[i] = &layout_of(call.input(i));
  for (int k = 0; k < about(call.prim).outputs; ++k) launch.outputs[k] = Access::array(outputs[k]);
  launch_on(launch.out().device, launch);
}

}  // namespace reel::detail
