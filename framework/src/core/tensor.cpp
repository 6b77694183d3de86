// Tensor's own members: conversions and host reads.
#include <reel/detail/from_ranges.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/internal/pending.h>
#include <reel/tensor.h>

#include "core/evaluate.h"
#include "core/gpu.h"
#include "kernels/scalar_functions.h"

namespace reel {
namespace detail {
namespace {

Scalar load(const void* element, DType dtype) {
  if (dtype == boolean) return *static_cast<const uint8_t*>(element) != 0;
  return with_type(dtype, [&]<class T>(T) { return Scalar(*static_cast<const T*>(element)); });
}

void note_host_read(const char* op, const Tensor& tensor) {
  const int device = layout_of(op, tensor).device;
  Observer::notify(&Observer::on_host_read, op, tensor);
  force(tensor);
  if (device >= 0) {
    ++gpu_counts[device].host_reads;
    return;
  }
  if (thread_counts.slack == 0) enrol_counts();
  thread_counts.host_reads.bump();
}

/// Copies the elements to host memory in row-major order.
void copy_out(const char* op, const Tensor& tensor, void* out) {
  const Layout& source = layout_of(tensor);
  const size_t bytes = static_cast<size_t>(source.numel) * size_of(source.dtype);
  if (source.device >= 0) {
    const Tensor packed =
        source.contiguous ? tensor : allocate(op, tensor.shape(), source.dtype, source.device);
    if (!source.contiguous) copy_elements(layout_of(packed), source);
    check_gpu(op, loaded_gpu_module().download(source.device, out, layout_of(packed).data, bytes));
  } else if (!source.contiguous) {
    Layout target = source;
    target.contiguous = true;
    reshaped_layout(Layout(target), tensor.shape(), target);
    target.data = out;
    copy_elements(target, source);
  } else if (bytes > 0) {
    std::memcpy(out, source.data, bytes);
  }
}

}  // namespace

Scalar read_item(const char* op, const Tensor& tensor) {
  const Layout& layout = layout_of(op, tensor);
  if (layout.numel != 1) {
    const bool is_condition = op == std::string_view("bool");
    fail(op, "needs one element, got shape ", tensor.shape(),
         is_condition ? "; use any() or all()" : "; use to_vector() or an index");
  }
  note_host_read(op, tensor);
  if (layout.device < 0) return load(layout.data, layout.dtype);
  alignas(8) char element[8];
  copy_out(op, tensor, element);
  return load(element, layout.dtype);
}

bool read_condition(const Tensor& x, bool is_check) {
  std::optional<bool> outcome =
      modes.observer ? modes.observer->intercept_condition(x) : std::nullopt;
  if (!outcome) {
    const Unobserved unobserved;
    outcome = read_item("bool", x).as<double>() != 0;
  }
  const bool is_absorbed = Observer::notify(&Observer::on_condition, x, *outcome, is_check);
  return *outcome && !(is_check && is_absorbed);
}

void read_bytes(const char* op, const Tensor& tensor, void* out) {
  note_host_read(op, tensor);
  copy_out(op, tensor, out);
}

Tensor read_on_host(const char* op, const Tensor& tensor) {
  note_host_read(op, tensor);
  if (!tensor.device().is_gpu()) return tensor.detach();
  Tensor host = allocate(op, tensor.shape(), tensor.dtype(), cpu.index);
  copy_out(op, tensor, layout_of(host).data);
  return host;
}

Scalar element_at(const Tensor& tensor, int64_t position) {
  const Layout& x = force(tensor);
  int64_t offset = x.contiguous ? position : 0;
  for (int axis = x.rank - 1; !x.contiguous && axis >= 0; --axis) {
    offset += position % x.sizes[axis] * x.strides[axis];
    position /= x.sizes[axis];
  }
  return load(x.as<char>() + offset * static_cast<int64_t>(size_of(x.dtype)), x.dtype);
}

const void* lend(const Tensor& tensor, DType dtype) {
  const Layout& x = layout_of("data", tensor);
  if (x.device >= 0) fail("data", "needs a CPU tensor, got ", tensor.device(), "; use to(cpu)");
  if (x.dtype != dtype) fail("data", "asked for ", dtype, " from a tensor of ", x.dtype);
  if (!x.contiguous) fail("data", "the tensor is a strided view; use contiguous() first");
  note_host_read("data", tensor);
  return x.data;
}

void require_room(const char* op, const Tensor& tensor, size_t room) {
  const int64_t count = layout_of(op, tensor).numel;
  if (static_cast<size_t>(count) != room) {
    fail(op, "shape ", tensor.shape(), " needs room for exactly ", count, " elements, got ", room);
  }
}

void require_nesting(const Tensor& tensor, int rank) {
  require_rank("to_nested", "the tensor", tensor, rank, rank);
}

Tensor scalar_tensor(Scalar value, DType dtype) {
  Tensor result = allocate_scalar(dtype);
  const auto store = [&]<class T>(T) {
    using scalar_math::convert;
    *layout_of(result).as<T>() =
        value.dtype == f64 ? convert<T>(value.real) : convert<T>(value.integer);
  };
  dtype == boolean ? store(bool{}) : with_type(dtype, store);
  return result;
}

}  // namespace detail

using namespace detail;

Shape Tensor::shape() const { return shape_of(layout("shape")); }

Tensor::operator bool() const { return read_condition(*this, false); }

Tensor Tensor::to(DType dtype) const {
  const DType from = layout("to").dtype;
  if (from == dtype) return *this;
  return apply(Prim::convert, ConvertAttrs{from, dtype, Order::any}, *this);
}

Tensor Tensor::to(Device device) const {
  const Device from{layout("to").device};
  if (from == device) return *this;
  if (device != cpu) gpu_module("to", device);
  if (from.is_gpu()) Observer::notify(&Observer::on_host_work, "to", "reads a value on the host");
  return apply(Prim::transfer, TransferAttrs{from, device}, *this);
}

RowIterator Tensor::begin() const {
  require_rank("begin", "a tensor to iterate over", *this, 1, max_rank);
  return {*this, 0};
}

RowIterator Tensor::end() const {
  require_rank("end", "a tensor to iterate over", *this, 1, max_rank);
  return {{}, size(0)};
}

Tensor Tensor::detach() const {
  static_cast<void>(layout("detach"));
  return Access::share(array_, nullptr);
}

void Tensor::backward(BackwardOptions options) const {
  if (layout("backward").numel != 1) {
    fail("backward", "needs one element, got shape ", shape(), "; use sum() or mean(), or vjp()");
  }
  if (!node_) {
    fail("backward", "the tensor is not on the tape: it depends on no Variable that takes a ",
         "gradient, or was detached or made under NoGrad");
  }
  node_->backward(*this, options);
}

}  // namespace reel
