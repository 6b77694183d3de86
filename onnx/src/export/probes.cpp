#include "export/probes.h"

#include <reel/ops.h>

#include <algorithm>

#include "export/sizes.h"

namespace reel::detail::onnx {
namespace {

struct Place {
  size_t input;
  int axis;
};

/// Axes that change their size together, and the sizes that they are traced at.
struct Group {
  std::vector<Place> places;
  std::array<int64_t, 3> sizes;
};

class Prober {
 public:
  Prober(const ListFunction& f, const Tensors& examples) : f_(f), examples_(examples) {
    as_given_ = traced(examples);
    // Many ops take a shortcut where two sizes are equal, or one is 1.
    for (const PureTrace::Value& value : as_given_.values)
      avoided_.insert(value.shape.begin(), value.shape.end());
  }

  /// Makes dynamic those of the inputs that have this size along that axis, if the function allows.
  void add(int axis, int64_t size) {
    std::vector<Place> own, all_of_that_size;
    for (size_t input = 0; input < examples_.size(); ++input) {
      for (int each = 0; each < examples_[input].ndim(); ++each) {
        if (examples_[input].size(each) != size || is_taken({input, each})) continue;
        if (each == axis) own.push_back({input, each});
        // Such as a recurrent state, whose batch is its second axis, or a square mask.
        all_of_that_size.push_back({input, each});
      }
    }
    if (own.empty()) return;
    for (const std::vector<Place>* places : {&own, &all_of_that_size}) {
      if (try_group(*places, size)) return separate(size);
    }
    // One input may be tied to a weight, and have the size of the others by chance.
    for (const Place place : own.size() > 1 ? own : std::vector<Place>()) try_group({place}, size);
  }

  std::vector<PureTrace> traces() {
    if (groups_.empty()) return {as_given_};
    std::vector<PureTrace> all{traced(resized(0, 0))};
    for (size_t group = 0; group < groups_.size(); ++group) {
      for (const size_t choice : {1, 2}) all.push_back(traced(resized(group, choice)));
    }
    return all;
  }

 private:
  [[nodiscard]] PureTrace traced(const Tensors& arguments) const {
    PureTrace trace = pure_trace_of(f_, arguments);
    if (!trace.obstacle.empty()) refuse("ONNX cannot express the function: ", trace.obstacle);
    return trace;
  }

  [[nodiscard]] bool is_taken(Place place) const {
    for (const Group& group : groups_) {
      for (const Place each : group.places) {
        if (each.input == place.input && each.axis == place.axis) return true;
      }
    }
    return false;
  }

  /// The examples with their rows repeated or dropped. All other groups have their first size.
  [[nodiscard]] Tensors resized(size_t changed, size_t choice) const {
    Tensors arguments = examples_;
    for (size_t group = 0; group < groups_.size(); ++group) {
      for (const auto [input, axis] : groups_[group].places) {
        Tensor& x = arguments[input];
        const Tensor rows =
            arange(groups_[group].sizes[group == changed ? choice : 0], i64, x.device());
        x = contiguous(index_select(x, axis, remainder(rows, x.size(axis))));
      }
    }
    return arguments;
  }

  /// Whether the function takes each size of the last group.
  [[nodiscard]] bool runs() const {
    try {
      for (const size_t choice : {1, 2}) pure_trace_of(f_, resized(groups_.size() - 1, choice));
      return true;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      return false;
    }
  }

  /// The next size from `start` on that nothing else has.
  [[nodiscard]] int64_t free_size(int64_t start, int64_t step) const {
    while (avoided_.contains(start)) start += step;
    return start;
  }

  /// Tries larger sizes; then smaller ones, as a table of positions may end at the example's; and
  /// then multiples, as a reshape may need.
  bool try_group(const std::vector<Place>& places, int64_t size) {
    const int64_t above = free_size(std::max<int64_t>(size + 1, 3), 2),
                  further = free_size(above + 1, 2);
    const int64_t below = free_size(size - 1, -2), lower = free_size(below - 1, -2);
    const int64_t multiple = free_size(2 * size, size),
                  larger_multiple = free_size(multiple + size, size);
    for (const std::array<int64_t, 3> sizes :
         {std::array{above, further, free_size(2 * further + 1, 2)},
          std::array{below, lower, free_size(lower / 2, -1)},
          std::array{multiple, larger_multiple, free_size(larger_multiple + 2 * size, size)}}) {
      if (sizes[2] < 2) continue;
      groups_.push_back({places, sizes});
      if (runs()) {
        avoided_.insert(sizes.begin(), sizes.end());
        return true;
      }
      groups_.pop_back();
    }
    return false;
  }

  /// Gives a group of its own to each axis of the last group that does not need the others.
  void separate(int64_t size) {
    const size_t whole = groups_.size() - 1;
    for (size_t k = groups_[whole].places.size(); k-- > 0 && groups_[whole].places.size() > 1;) {
      const Place place = groups_[whole].places[k];
      groups_[whole].places.erase(groups_[whole].places.begin() + static_cast<ptrdiff_t>(k));
      if (!try_group({place}, size)) groups_[whole].places.push_back(place);
    }
  }

  const ListFunction& f_;
  const Tensors& examples_;
  PureTrace as_given_;
  std::set<int64_t> avoided_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<PureTrace> traces_of(const ListFunction& f, const Tensors& examples,
                                 const std::vector<int>& dynamic_axes) {
  Prober prober(f, examples);
  for (const int axis : dynamic_axes) {
    if (axis < 0) refuse("a dynamic axis counts from the front, got ", axis);
    std::set<int64_t> tried;
    for (const Tensor& x : examples) {
      if (axis >= x.ndim() || !tried.insert(x.size(axis)).second) continue;
      if (x.size(axis) == 0)
        refuse("an example needs elements along a dynamic axis, got shape ", x.shape());
      prober.add(axis, x.size(axis));
    }
  }
  return prober.traces();
}

}  // namespace reel::detail::onnx
