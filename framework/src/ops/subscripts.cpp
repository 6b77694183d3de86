// NumPy's indexing. Integers, slices and new axes make one view; tensors then pick from that.
#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/ops.h>

#include <algorithm>
#include <numeric>

#include "core/array.h"
#include "kernels/loops.h"
#include "ops/view_maps.h"

namespace reel {
namespace detail {

class SubscriptReader {
  using Kind = Subscript::Kind;

 public:
  SubscriptReader(const char* op, const Tensor& x, std::span<const Subscript> subscripts)
      : op_(op), map_(empty_view(x.shape())) {
    const int unnamed = x.ndim() - axes_named(subscripts);
    if (unnamed < 0) fail(op, "too many subscripts for shape ", map_.from);
    for (const Subscript& each : subscripts) {
      const bool picks = each.kind_ == Kind::integer || each.kind_ == Kind::tensor;
      if (picks && !picking_ && runs_++ == 0) place_ = rank_of(map_.to);
      picking_ = picks;
      switch (each.kind_) {
        case Kind::integer:
          fix_axis(op, map_, axis_++, each.index_);
          break;
        case Kind::slice:
          read_slice(each.range_);
          break;
        case Kind::ellipsis:
          keep(unnamed);
          break;
        case Kind::new_axis:
          add_axis();
          break;
        case Kind::tensor:
          read_tensor(join_device(each.tensor_, x.device()));
          require_same_device(op, x, indices_.back().values);
      }
    }
    keep(x.ndim() - axis_);
    // As in NumPy, the picked axes come first unless their subscripts stand together.
    if (runs_ > 1) place_ = 0;
  }

  [[nodiscard]] Tensor get(const Tensor& x) const {
    if (indices_.empty()) return apply(Prim::view, map_, x);
    // A view's gradient would take a pass over all of x, however little is picked.
    const Tensor part = shows_all() ? x : apply(Prim::view, map_, x);
    if (indices_.size() == 1 && indices_[0].axis == place_ && indices_[0].axes == 1) {
      return pick_slices(op_, part, place_, indices_[0].values, true);
    }
    return pick_slices(op_, merged(permute(part, order())), place_, positions());
  }

  /// The mask, if the subscripts are just one that has the shape of x.
  static const Tensor* whole_mask(const Tensor& x, std::span<const Subscript> subscripts) {
    if (subscripts.size() != 1 || subscripts[0].kind_ != Kind::tensor) return nullptr;
    const Tensor& mask = subscripts[0].tensor_;
    const bool fits = mask.defined() && mask.dtype() == boolean && mask.shape() == x.shape();
    return fits && mask.device() == x.device() ? &mask : nullptr;
  }

  /// x with the values in place. x is donated.
  [[nodiscard]] Tensor set(const Tensor& x, const Tensor& values) const {
    if (indices_.empty()) return replace(Prim::overwrite, map_, {&x}, fitted(values, map_.to));
    const Tensor chosen = positions();
    const bool direct =
        indices_.size() == 1 && indices_[0].axis == place_ && indices_[0].axes == 1 && shows_all();
    const Tensor part = direct ? Tensor() : permute(apply(Prim::view, map_, x), order());
    const Tensor copy = direct ? Tensor() : merged(part);
    const Tensor& table = direct ? x : copy;

    const Tensor index = spread_index(flatten(chosen), place_, table.shape());
    const Shape head = sub_shape(table.shape(), 0, place_, chosen.shape());
    const Shape shape =
        sub_shape(head, 0, rank_of(head), sub_shape(table.shape(), place_ + 1, table.ndim()));
    const Tensor source = broadcast_to(op_, fitted(join_device(values, x.device()), shape), shape);
    const IndexAttrs attrs{op_, place_, table.size(place_), false, true};
    Tensor result =
        replace(Prim::scatter_add, attrs, {&table, &index}, reshape(source, index.shape()));
    if (direct) return result;
    return apply(Prim::overwrite, map_, x, unpermute(reshape(result, part.shape()), order()));
  }

  /// For a row-major x. It takes time for the written elements alone.
  [[nodiscard]] std::optional<Placement> placement(const Tensor& x, const Tensor& values) const {
    const bool is_direct = indices_.empty() && !is_observed();
    if (is_direct || std::ranges::any_of(indices_, &Index::is_from_mask)) return {};
    Layout view;
    const int64_t start =
        view_strides(layout_of(x), map_, view) / static_cast<int64_t>(size_of(x.dtype()));
    Tensor offsets = scalar(start);
    std::vector<int> kept(view.rank);
    std::iota(kept.begin(), kept.end(), 0);
    for (const Index& index : indices_) {
      offsets = binary(op_, Prim::add, offsets, checked(index) * view.strides[index.axis]);
      std::erase(kept, index.axis);
    }
    int64_t count = offsets.numel();
    for (const int axis : kept) count = count_of(op_, {count, view.sizes[axis]});
    if (count > x.numel() / 4) return {};
    const int before = indices_.empty() ? 0 : place_;
    for (int k = 0; k < std::ssize(kept); ++k) {
      const Tensor along = arange(view.sizes[kept[k]]) * view.strides[kept[k]];
      Shape shape = along.shape();
      while (k < before && rank_of(shape) <= offsets.ndim() - k) shape.push_back(1);
      offsets = unsqueeze(offsets, k < before ? k : -1) + reshape(along, shape);
    }
    return Placement{
        contiguous(offsets),
        contiguous(broadcast_to(op_, fitted(values, offsets.shape()), offsets.shape()))};
  }

 private:
  /// Row-major positions within `axes` neighbouring axes of the view, from `axis`.
  struct Index {
    Tensor values;
    int axis, axes;
    int64_t size;
    bool is_from_mask = false;  // and so in range
  };

  [[nodiscard]] int axes_named(std::span<const Subscript> subscripts) const {
    int named = 0, ellipses = 0;
    for (const Subscript& each : subscripts) {
      const bool is_mask =
          each.kind_ == Kind::tensor && layout_of(op_, each.tensor_).dtype == boolean;
      if (each.kind_ == Kind::ellipsis && ++ellipses > 1) fail(op_, "takes at most one ellipsis");
      if (each.kind_ != Kind::ellipsis && each.kind_ != Kind::new_axis)
        named += is_mask ? each.tensor_.ndim() : 1;
    }
    return named;
  }

  void keep(int axes) {
    for (; axes > 0; --axes) keep_axis(map_, axis_++);
  }

  void add_axis() {
    if (map_.to.size() == max_rank) fail_rank(op_, max_rank + 1);
    map_.to.push_back(1);
  }

  void read_slice(const Slice& range) {
    if (range.step == 0) fail(op_, "the step of a slice must not be 0");
    const int64_t size = map_.from[axis_], step = std::clamp(range.step, -size - 1, size + 1);
    const int64_t least = step > 0 ? 0 : -1, most = least + size;
    const auto end = [&](std::optional<int64_t> given, int64_t open) {
      return given ? std::clamp(*given < 0 ? *given + size : *given, least, most) : open;
    };
    if (is_exporting()) {
      for (const std::optional<int64_t>& bound : {range.start, range.stop}) {
        if (bound) Observer::notify(&Observer::on_slice, *bound, size);
      }
    }
    const int64_t start = end(range.start, step > 0 ? least : most),
                  stop = end(range.stop, step > 0 ? most : least);
    const int64_t distance = std::max<int64_t>(step > 0 ? stop - start : start - stop, 0);
    keep_range(map_, axis_++, start, step,
               Loops<1>::divide(distance + std::abs(step) - 1, std::abs(step)));
  }

  void read_tensor(const Tensor& index) {
    const int first = rank_of(map_.to);
    if (index.dtype() != boolean) {
      indices_.push_back({as_indices(op_, index), first, 1, map_.from[axis_]});
      return keep(1);
    }
    if (index.shape() != sub_shape(map_.from, axis_, axis_ + index.ndim())) {
      fail(op_, "a mask of shape ", index.shape(), " does not match shape ", map_.from,
           " from axis ", axis_);
    }
    indices_.push_back(
        {true_positions(op_, index), first, std::max(index.ndim(), 1), index.numel(), true});
    index.is_scalar() ? add_axis() : keep(index.ndim());
  }

  [[nodiscard]] bool shows_all() const {
    for (int axis = 0; axis < rank_of(map_.from); ++axis) {
      if (map_.follows[axis] != axis || map_.step[axis] != 1) return false;
    }
    return map_.from == map_.to;
  }

  /// The axes of the view, with the picked ones together at `place_`.
  [[nodiscard]] std::vector<int> order() const {
    std::vector<int> picked, axes;
    for (const Index& index : indices_) {
      for (int k = 0; k < index.axes; ++k) picked.push_back(index.axis + k);
    }
    for (int axis = 0; axis < rank_of(map_.to); ++axis) {
      if (std::ranges::find(picked, axis) == picked.end()) axes.push_back(axis);
    }
    axes.insert(axes.begin() + place_, picked.begin(), picked.end());
    return axes;
  }

  [[nodiscard]] Tensor merged(const Tensor& ordered) const {
    int last = place_ - 1;
    for (const Index& index : indices_) last += index.axes;
    return flatten(ordered, place_, last);
  }

  /// Its values, counted from the front.
  [[nodiscard]] Tensor checked(const Index& index) const {
    const auto& [values, axis, axes, size, is_from_mask] = index;
    if (is_from_mask) return values;
    // Picking from zeros checks the range on the device, with no host read.
    const Tensor zero =
        pick_slices(op_, expand(zeros({}, i64, values.device()), {size}), 0, values, true);
    // A GPU goes on after a bad index, so that must stay in range too.
    return zero + (values.device().is_gpu() ? remainder(values, std::max<int64_t>(size, 1))
                                            : values - maximum(minimum(values, 0), -1) * size);
  }

  /// All indices, checked and broadcast, as positions in the merged axis.
  [[nodiscard]] Tensor positions() const {
    Tensor total;
    for (const Index& index : indices_)
      total = total.defined()
                  ? binary(op_, Prim::add, std::move(total) * index.size, checked(index))
                  : checked(index);
    return total;
  }

  /// Values for a place of that shape: rank 0, or broadcast to it.
  [[nodiscard]] Tensor fitted(Tensor values, const Shape& shape) const {
    while (values.ndim() > rank_of(shape) && values.size(0) == 1) values = squeeze(values, 0);
    return values.is_scalar() ? values : broadcast_to(op_, values, shape);
  }

  /// Applies a primitive to `leading` and then `values`, donating the first.
  static Tensor replace(Prim prim, Attributes attributes,
                        std::initializer_list<const Tensor*> leading, const Tensor& values) {
    const Tensor* inputs[3];
    *std::ranges::copy(leading, inputs).out = &values;
    Tensor result;
    apply({prim, attributes, {inputs, leading.size() + 1}, 1}, &result);
    return result;
  }

  const char* op_;
  ViewAttrs map_;
  std::vector<Index> indices_;
  int axis_ = 0;   // of x, that the next subscript names
  int place_ = 0;  // of the picked axes in the result
  int runs_ = 0;   // of neighbouring subscripts that pick
  bool picking_ = false;
};

std::optional<Placement> placement_of(const Tensor& x, std::span<const Subscript> subscripts,
                                      const Operand& value) {
  const Tensor values = as_tensor("set", value, x.dtype());
  if (x.device().is_gpu() || values.device().is_gpu() || !x.is_contiguous() ||
      SubscriptReader::whole_mask(x, subscripts))
    return {};
  return SubscriptReader("set", x, subscripts).placement(x, values);
}

}  // namespace detail

Tensor Tensor::index(std::span<const Subscript> subscripts) const {
  if (!array_) detail::fail_undefined("index");
  return detail::SubscriptReader("index", *this, subscripts).get(*this);
}

void Tensor::set(std::span<const Subscript> subscripts, const Operand& value) & {
  const Tensor values = detail::as_tensor("set", value, layout("set").dtype);
  if (!values.is_scalar() || values.device().is_gpu())
    detail::require_same_device("set", *this, values);
  const Tensor* mask =
      values.is_scalar() ? detail::SubscriptReader::whole_mask(*this, subscripts) : nullptr;
  *this = mask ? where(*mask, values, *this)
               : detail::SubscriptReader("set", *this, subscripts).set(*this, values);
}

}  // namespace reel
