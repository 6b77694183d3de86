// Attention for a band of queries at a time, so that the weights stay in the cache and are never
// stored. The gradient computes them again: Rabe and Staats, "Self-attention does not need O(n^2)
// memory" (2021).
//
// Each head is read and written where it lies. The scores have a row for each key, so a softmax
// needs no sums across the lanes of a pack.
#include <reel/internal/scratch.h>

#include <algorithm>

#include "core/thread_pool.h"
#include "cpu/products.h"
#include "kernels/scalar_functions.h"

namespace reel::detail::host {
namespace {

/// One matrix of a batch.
template <class T>
struct Head {
  Head(const Layout& x, int64_t index)
      : first(x.as<T>()),
        rows(x.sizes[x.rank - 2]),
        width(row_length(x)),
        row_stride(x.strides[x.rank - 2]),
        stride(x.strides[x.rank - 1]) {
    for (int axis = x.rank - 3; axis >= 0; index /= x.sizes[axis--])
      first += index % x.sizes[axis] * x.strides[axis];
  }
  [[nodiscard]] T* row(int64_t i) const { return first + i * row_stride; }

  T* first;
  int64_t rows, width, row_stride, stride;
};

/// Keys or values with zeros for each row that is not finite. A product would spread such a row to
/// all queries, even at a weight of 0.
template <class T>
class FiniteRows {
 public:
  FiniteRows(const Head<T>& given, bool checks) : head(given), flaws_(checks ? given.rows : 0) {
    if (!checks) return;
    const auto [first, rows, width, row_stride, stride] = given;
    {
      const Scratch<T> zeros(width);
      std::fill_n(zeros.data(), width, T(0));
      multiply<T>(
          {rows, 1, width, first, row_stride, stride, zeros.data(), 1, 1, flaws_.data(), 1});
    }
    if (real_loops<T>(simd()).largest_size(flaws_.data(), rows) == 0) return;
    head.first = copy_.take(rows * width);
    head.row_stride = width;
    head.stride = 1;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < width; ++j)
        head.row(i)[j] = flaws_[i] == 0 ? given.row(i)[j * stride] : T(0);
    }
  }

  void for_each_flaw(int64_t rows, const auto& visit) const {
    for (int64_t i = 0; copy_.data() && i < rows; ++i) {
      if (flaws_[i] != 0) visit(i);
    }
  }

  Head<T> head;

 private:
  Scratch<T> flaws_;
  Scratch<T> copy_;
};

/// Goes through the bands of queries of one head after another.
template <class T>
class QueryBands {
 public:
  explicit QueryBands(const Launch& launch)
      : launch_(launch),
        attrs_(launch.attrs<AttentionAttrs>()),
        loops_(real_loops<T>(simd())),
        queries_(launch.in(0), 0),
        keys_(launch.in(1), 0),
        lanes_(lanes_of(launch.out().dtype)),
        // Narrow bands leave out more of the scores that no query of theirs sees.
        most_(std::min(ceil_div(queries_.rows, lanes_) * lanes_,
                       attrs_.causal && keys_.rows <= 128 ? std::max<int64_t>(lanes_, 16) : 64)),
        panel_(most_ * std::max(queries_.width, row_length(launch.in(2)))),
        weights_(most_ * keys_.rows),
        spare_(most_ * keys_.rows) {}

  void attend(int64_t index) {
    const FiniteRows<T> values({launch_.in(2), index}, hides());
    const Head<T> y(launch_.out(), index);
    each_band(index, [&] {
      sum_over_keys(y, weights_.data(), values.head);
      values.for_each_flaw(columns_.keys, [&](int64_t key) {
        for (int64_t i = 0; i < count_; ++i) {
          if (weights_[key * columns_.width + i] > 0) std::fill_n(y.row(first_ + i), y.width, NAN);
        }
      });
    });
  }

  void differentiate(int64_t index) {
    const FiniteRows<T> keys({launch_.in(1), index}, hides()),
        values({launch_.in(2), index}, hides());
    const Head<T> dy(launch_.in(launch_.input_count - 1), index), dqueries(launch_.out(0), index),
        dkeys(launch_.out(1), index), dvalues(launch_.out(2), index);
    T* const dscores = spare_.data();
    each_band(index, [&] {
      add_over_queries(dvalues, weights_.data(), dy);
      inner_products(dscores, values.head, dy);
      loops_.softmax_columns_grad(columns_, dscores, weights_.data());
      add_over_queries(dkeys, dscores, queries_);
      sum_over_keys(dqueries, dscores, keys.head);
    });
    values.for_each_flaw(dvalues.rows,
                         [&](int64_t key) { std::fill_n(dvalues.row(key), dvalues.width, T(0)); });
  }

 private:
  [[nodiscard]] bool hides() const { return attrs_.causal || attrs_.has_mask; }

  /// Calls `body` for each band, once its weights have been computed.
  void each_band(int64_t index, const auto& body) {
    queries_ = {launch_.in(0), index};
    keys_ = {launch_.in(1), index};
    for (first_ = 0; first_ < queries_.rows; first_ += most_) {
      count_ = std::min(most_, queries_.rows - first_);
      columns_ = {attrs_.causal ? std::min(keys_.rows, first_ + count_) : keys_.rows,
                  ceil_div(count_, lanes_) * lanes_, static_cast<T>(attrs_.scale),
                  attrs_.has_mask ? spare_.data() : nullptr, attrs_.causal ? first_ : keys_.rows};
      if (attrs_.has_mask) transpose_band(spare_.data(), {launch_.in(3), index}, columns_.keys);
      inner_products(weights_.data(), keys_, queries_);
      loops_.softmax_columns(columns_, weights_.data());
      body();
    }
  }

  /// The first `length` elements of the band's rows, as columns.
  void transpose_band(T* to, const Head<T>& x, int64_t length) const {
    loops_.pack_panel(to, columns_.width, x.row(first_), x.stride, x.row_stride, length, count_);
  }

  void run(const Product<T>& p) const {
    launch_.rounds_to_bf16&& gains_from_bf16(p.m, p.n, p.k) ? multiply(p, true)
                                                            : loops_.multiply(p);
  }

  /// Of the row of each key with the row of each query of the band.
  void inner_products(T* to, const Head<T>& by_key, const Head<T>& by_query) const {
    transpose_band(panel_.data(), by_query, by_query.width);
    run({columns_.keys, columns_.width, by_key.width, by_key.first, by_key.row_stride,
         by_key.stride, panel_.data(), columns_.width, 1, to, columns_.width});
  }

  void sum_over_keys(const Head<T>& by_query, const T* factors, const Head<T>& by_key) const {
    run({count_, by_key.width, columns_.keys, factors, 1, columns_.width, by_key.first,
         by_key.row_stride, by_key.stride, by_query.row(first_), by_query.row_stride});
  }

  void add_over_queries(const Head<T>& by_key, const T* factors, const Head<T>& by_query) const {
    run({columns_.keys, by_key.width, count_, factors, columns_.width, 1, by_query.row(first_),
         by_query.row_stride, by_query.stride, by_key.first, by_key.row_stride, by_key.first,
         by_key.row_stride});
  }

  const Launch& launch_;
  const AttentionAttrs& attrs_;
  const RealLoops<T>& loops_;
  Head<T> queries_, keys_;
  int64_t lanes_, most_;           // queries in a pack and in a band
  int64_t first_ = 0, count_ = 0;  // of the queries of the band at hand
  ScoreColumns<T> columns_{};
  Scratch<T> panel_, weights_, spare_;
};

/// One thread takes a whole head.
template <class T>
void for_each_head(const Launch& launch, void (QueryBands<T>::*method)(int64_t)) {
  const Head<T> queries(launch.in(0), 0), values(launch.in(2), 0);
  const double nanoseconds =
      0.03 * static_cast<double>(queries.rows * values.rows * (queries.width + values.width + 16));
  parallel_for(launch.in(0).numel / (queries.rows * queries.width), nanoseconds,
               [&](int64_t begin, int64_t end) {
                 QueryBands<T> bands(launch);
                 for (int64_t index = begin; index < end; ++index) (bands.*method)(index);
               });
}

}  // namespace

void attention(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) { for_each_head(launch, &QueryBands<T>::attend); });
}

void attention_grad(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    for (const int k : {1, 2}) std::fill_n(launch.out(k).as<T>(), launch.out(k).numel, T(0));
    for_each_head(launch, &QueryBands<T>::differentiate);
  });
}

}  // namespace reel::detail::host
