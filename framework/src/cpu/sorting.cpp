// Sorting and selection. Elements become integer keys in the same order, so that one sort serves
// every dtype and both directions.
#include <reel/internal/scratch.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "core/thread_pool.h"
#include "cpu/kernels.h"

namespace reel::detail::host {
namespace {

struct Item {
  int64_t key, index;
};

/// Gives equal elements equal keys: both zeros, and all NaNs.
template <class T>
class KeyOf {
 public:
  using Key = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  static constexpr Key greatest = std::numeric_limits<Key>::max();

  explicit KeyOf(const SortAttrs& attrs)
      : flip_(attrs.descending ? -1 : 0),
        of_nan_(attrs.descending || attrs.nan_leads ? ~greatest : greatest) {}

  Key operator()(T x) const {
    if constexpr (std::is_integral_v<T>) {
      return x ^ flip_;
    } else {
      const Key bits = std::bit_cast<Key>(x), sign = bits >> (8 * sizeof(Key) - 1);
      const Key ordered = ((bits & greatest) ^ sign) - sign, is_nan = x != x ? -1 : 0;
      return ((ordered ^ flip_) & ~is_nan) | (of_nan_ & is_nan);
    }
  }

 private:
  Key flip_, of_nan_;
};

/// Puts each item at its rank, which it counts with no branch. Stable.
void place_by_rank(std::span<const Item> items, Item* to) {
  for (size_t i = 0; i < items.size(); ++i) {
    size_t rank = 0;
    for (size_t j = 0; j < i; ++j) rank += items[j].key <= items[i].key ? 1 : 0;
    for (size_t j = i + 1; j < items.size(); ++j) rank += items[j].key < items[i].key ? 1 : 0;
    to[rank] = items[i];
  }
}

/// A stable radix sort from the highest bits in which the keys differ. It spoils `items`.
void sort_into(std::span<Item> items, Item* to) {
  constexpr size_t few = 16;
  constexpr int most_bits = 11;
  if (items.size() <= few) return place_by_rank(items, to);
  int64_t least = INT64_MAX, most = INT64_MIN;
  for (const Item& item : items) {
    least = std::min(least, item.key);
    most = std::max(most, item.key);
  }
  if (least == most) return void(std::ranges::copy(items, to));
  const auto excess = [least](int64_t key) { return uint64_t(key) - uint64_t(least); };
  const int bits = std::min(static_cast<int>(std::bit_width(items.size())) + 1, most_bits);
  const int shift = std::max(static_cast<int>(std::bit_width(excess(most))) - bits, 0);
  const auto bucket_of = [&](int64_t key) { return static_cast<int64_t>(excess(key) >> shift); };

  const int64_t buckets = bucket_of(most) + 1;
  const Scratch<int64_t> ends(buckets);
  std::fill_n(ends.data(), buckets, 0);
  for (const Item& item : items) ++ends[bucket_of(item.key)];
  const bool is_crowded = *std::max_element(ends.data(), ends.data() + buckets) > int64_t{few};
  std::exclusive_scan(ends.data(), ends.data() + buckets, ends.data(), int64_t{0});
  for (const Item& item : items) to[ends[bucket_of(item.key)]++] = item;
  if (shift == 0) return;
  for (int64_t k = 0, begin = 0; is_crowded && k < buckets; begin = ends[k++]) {
    if (ends[k] - begin <= int64_t{few}) continue;
    const std::span bucket = items.subspan(begin, ends[k] - begin);
    std::copy_n(to + begin, bucket.size(), bucket.data());
    sort_into(bucket, to + begin);
  }
  // Insertion finishes the small buckets.
  for (size_t i = 1; i < items.size(); ++i) {
    const Item item = to[i];
    size_t at = i;
    for (; at > 0 && item.key < to[at - 1].key; --at) to[at] = to[at - 1];
    to[at] = item;
  }
}

/// Calls visit(i, key) for each element from `begin` on, but skips blocks with no key below `bar`,
/// which the visits may lower.
template <class T>
void visit_below(const T* row, int64_t begin, int64_t n, const KeyOf<T> key_of, const int64_t& bar,
                 const auto& visit) {
  constexpr int64_t block = 32;
  for (int64_t start = begin; start < n; start += block) {
    if (start + block <= n) {
      const auto limit = static_cast<typename KeyOf<T>::Key>(bar);
      int hits = 0;
#pragma GCC unroll 1  // so that it is vectorized
      for (int64_t i = 0; i < block; ++i) hits += key_of(row[start + i]) < limit ? 1 : 0;
      if (hits == 0) continue;
    }
    for (int64_t i = start; i < std::min(start + block, n); ++i) visit(i, key_of(row[i]));
  }
}

template <class T>
int64_t first_in_order(const T* row, int64_t n, const KeyOf<T> key_of) {
  int64_t least = key_of(*row), first = 0;
  visit_below(row, 1, n, key_of, least, [&](int64_t i, int64_t key) {
    first += (i - first) & (key < least ? -1 : 0);
    least = std::min(least, key);
  });
  return first;
}

/// Sorts the first `count` of a row. It keeps at most `room` candidates, and each time that those
/// are cut down to `count`, the last one sets a bar for the rest of the row.
template <class T>
void sort_row(const T* row, int64_t n, const KeyOf<T> key_of, int64_t count, int64_t room,
              Item* items, Item* sorted) {
  for (int64_t i = 0; i < room; ++i) items[i] = {key_of(row[i]), i};
  int64_t held = room, bar = 0;
  const auto cut = [&] {
    sort_into({items, static_cast<size_t>(held)}, sorted);
    std::copy_n(sorted, count, items);
    held = count;
    bar = sorted[count - 1].key;
  };
  if (room < n) cut();
  visit_below(row, room, n, key_of, bar, [&](int64_t i, int64_t key) {
    items[held] = {key, i};
    held += key < bar ? 1 : 0;
    if (held == room) cut();
  });
  sort_into({items, static_cast<size_t>(held)}, sorted);
}

}  // namespace

void argsort(const Launch& launch) {
  const int64_t n = row_length(launch.in(0)), count = row_length(launch.out());
  const int64_t room = std::min(n, 2 * count + 6);
  const auto nanoseconds = static_cast<double>(n + 20 * count);
  with_type(launch.in(0).dtype, [&]<class T>(T) {
    const KeyOf<T> key_of(launch.attrs<SortAttrs>());
    parallel_for(launch.out().numel / count, nanoseconds, [&](int64_t begin, int64_t end) {
      const Scratch<Item> items(room), sorted(room);
      for (int64_t row = begin; row < end; ++row) {
        const T* const x = launch.in(0).as<T>() + row * n;
        int64_t* const order = launch.out().as<int64_t>() + row * count;
        if (count == 1) {
          *order = first_in_order(x, n, key_of);
          continue;
        }
        sort_row(x, n, key_of, count, room, items.data(), sorted.data());
        for (int64_t i = 0; i < count; ++i) order[i] = sorted[i].index;
      }
    });
  });
}

}  // namespace reel::detail::host
