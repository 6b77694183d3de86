// Mini-batches of rows.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <functional>
#include <optional>
#include <vector>

REEL_API_BEGIN

namespace reel::data {

/// How one epoch is cut.
struct BatchOptions {
  int64_t size = 32;                  ///< rows in a batch
  bool shuffle = false;               ///< take the rows in random order
  bool drop_last = false;             ///< leave out a last batch that is smaller
  std::optional<uint64_t> seed = {};  ///< of this epoch's order; else drawn from the generator
  int64_t skip = 0;                   ///< batches already done, to resume mid-epoch
};

/// The same rows of the inputs and the targets.
struct Batch {
  Tensor x;  ///< inputs
  Tensor y;  ///< targets
};

/// A range whose items are made when they are asked for.
template <class T>
class LazyRange {
 public:
  /// Holds the item that it points to. It is valid as long as its range.
  class Iterator {
   public:
    using iterator_category = std::input_iterator_tag;  ///< one pass at a time
    using value_type = T;                               ///< the item
    using difference_type = std::ptrdiff_t;             ///< between positions
    using pointer = const T*;                           ///< to the held item
    using reference = const T&;                         ///< likewise

    /// Points nowhere.
    Iterator() = default;
    /// The item.
    const T& operator*() const { return item_ ? *item_ : item_.emplace((*range_)[at_]); }
    /// The item's members.
    const T* operator->() const { return &**this; }
    /// Moves on.
    Iterator& operator++() { return *this = Iterator(range_, at_ + 1); }
    /// Moves on, and returns where it was.
    Iterator operator++(int) { return std::exchange(*this, Iterator(range_, at_ + 1)); }
    /// Whether both are at the same position.
    bool operator==(const Iterator& other) const { return at_ == other.at_; }

   private:
    friend class LazyRange;
    Iterator(const LazyRange* range, size_t at) : range_(range), at_(at) {}

    const LazyRange* range_ = nullptr;
    size_t at_ = 0;
    mutable std::optional<T> item_;
  };

  /// `size` items, of which `make` gives each by its position.
  LazyRange(size_t size, std::function<T(size_t)> make) : size_(size), make_(std::move(make)) {}

  /// The number of items.
  [[nodiscard]] size_t size() const { return size_; }
  /// Whether there are none.
  [[nodiscard]] bool empty() const { return size_ == 0; }
  /// Makes one item.
  [[nodiscard]] T operator[](size_t at) const { return make_(at); }
  /// The first, for iteration.
  [[nodiscard]] Iterator begin() const { return {this, 0}; }
  /// Past the last.
  [[nodiscard]] Iterator end() const { return {this, size_}; }
  /// Makes them all.
  operator std::vector<T>() const { return {begin(), end()}; }

 private:
  size_t size_;
  std::function<T(size_t)> make_;
};

/// One epoch over the rows (axis 0) of `x` and `y`, on their own devices.
[[nodiscard]] LazyRange<Batch> batches(const Tensor& x, const Tensor& y, BatchOptions options = {});
/// The i64 row numbers of each batch, for data that is not two tensors.
[[nodiscard]] LazyRange<Tensor> batch_indices(int64_t rows, BatchOptions options = {});

}  // namespace reel::data

REEL_API_END
