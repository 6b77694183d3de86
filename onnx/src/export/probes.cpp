#include "export/probes.h"

#include <reel/ops.h>

#include <algorithm>
#include <cmath>

#include "export/sizes.h"

namespace reel::detail::onnx {
namespace {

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

  /// A slice that is clamped in each trace leaves no mark, so the traces move beyond its bound.
  Probes finish() {
    Probes probes{groups_, traces()};
    for (size_t group = 0; group < groups_.size();) {
      const int64_t bound = clamped_bound(probes.traces[0], probes.traces[2 * group + 2]);
      const int64_t size = std::max(bound, 2 * groups_[group].sizes[0]);
      if (bound > 0 && size > 2 * largest_size)
        refuse_dynamic(join("a slice up to ", bound, " changes its form"));
      if (bound > 0 && move_above(group, size)) {
        probes = {groups_, traces()};
      } else {
        ++group;
      }
    }
    return probes;
  }

 private:
  [[nodiscard]] std::vector<PureTrace> traces() const {
    if (groups_.empty()) return {as_given_};
    std::vector<PureTrace> all{traced(arguments(0, 0))};
    for (size_t group = 0; group < groups_.size(); ++group) {
      for (const size_t choice : {1, 2}) all.push_back(traced(arguments(group, choice)));
    }
    return all;
  }

  /// The largest fixed bound that passes the end of an axis whose size differs in the two, or 0.
  static int64_t clamped_bound(const PureTrace& first, const PureTrace& other) {
    constexpr int64_t open = 1'000'000'000;  // exporters write such numbers for "to the end"
    int64_t largest = 0;
    for (size_t k = 0; k < std::min(first.slices.size(), other.slices.size()); ++k) {
      const auto [bound, size] = first.slices[k];
      if (bound != other.slices[k].first || size == other.slices[k].second) continue;
      if (bound > -open && bound < open && std::abs(bound) >= size)
        largest = std::max(largest, std::abs(bound));
    }
    return largest;
  }

  /// False if the function takes no such sizes.
  bool move_above(size_t group, int64_t size) {
    const Place place = groups_[group].places[0];
    const int64_t given = examples_[place.input].size(place.axis),
                  multiple = (size / given + 1) * given;
    const std::array<int64_t, 3> before = groups_[group].sizes;
    for (const auto& sizes :
         {larger_sizes(size), std::array{multiple, multiple + given, multiple + 3 * given}}) {
      groups_[group].sizes = sizes;
      if (runs(group)) {
        avoided_.insert(sizes.begin(), sizes.end());
        return true;
      }
    }
    groups_[group].sizes = before;
    return false;
  }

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

  /// All other groups have their first size.
  [[nodiscard]] Tensors arguments(size_t changed, size_t choice) const {
    Tensors all = examples_;
    for (size_t k = 0; k < groups_.size(); ++k)
      all = resized(all, groups_[k].places, groups_[k].sizes[k == changed ? choice : 0]);
    return all;
  }

  /// Whether the function takes each size of that group.
  [[nodiscard]] bool runs(size_t group) const {
    try {
      for (const size_t choice : {1, 2}) pure_trace_of(f_, arguments(group, choice));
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

  [[nodiscard]] std::array<int64_t, 3> larger_sizes(int64_t size) const {
    const int64_t above = free_size(std::max<int64_t>(size + 1, 3), 2),
                  further = free_size(above + 1, 2);
    return {above, further, free_size(2 * further + 1, 2)};
  }

  /// Tries larger sizes; then smaller ones, as a table of positions may end at the example's; and
  /// then multiples, as a reshape may need.
  bool try_group(const std::vector<Place>& places, int64_t size) {
    const int64_t below = free_size(size - 1, -2), lower = free_size(below - 1, -2);
    const int64_t multiple = free_size(2 * size, size),
                  larger_multiple = free_size(multiple + size, size);
    for (const std::array<int64_t, 3> sizes :
         {larger_sizes(size), std::array{below, lower, free_size(lower / 2, -1)},
          std::array{multiple, larger_multiple, free_size(larger_multiple + 2 * size, size)}}) {
      if (sizes[2] < 2) continue;
      groups_.push_back({places, sizes});
      if (runs(groups_.size() - 1)) {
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

Tensors resized(Tensors arguments, const std::vector<Place>& places, int64_t size) {
  for (const auto [input, axis] : places) {
    Tensor& x = arguments[input];
    x = contiguous(index_select(x, axis, remainder(arange(size, i64, x.device()), x.size(axis))));
  }
  return arguments;
}

Probes probe(const ListFunction& f, const Tensors& examples, const std::vector<int>& dynamic_axes) {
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
  return prober.finish();
}

}  // namespace reel::detail::onnx
