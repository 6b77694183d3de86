// Attention for a band of queries at a time, so that the weights stay in the cache and are never
// stored. The gradient computes them again: Rabe and Staats, "Self-attention does not need O(n^2)
// memory" (2021).
#include <reel/detail/blocks.h>

#include <algorithm>

#include "core/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/simd/table.h"
#include "kernels/loops.h"
#include "kernels/scalar_functions.h"

namespace reel::detail::host {
namespace {

constexpr int64_t band_queries = 96;

/// Some queries of one matrix of the batch, and the keys that they may see.
template <class T>
struct Band {
  Band(const Launch& launch, int64_t matrix, int64_t first_query)
      : attrs(launch.attrs<AttentionAttrs>()), mask(launch.in(0)), first(first_query) {
    const int rank = mask.rank;
    const int64_t all_queries = mask.sizes[rank - 2], all_keys = mask.sizes[rank - 1];
    queries = std::min(band_queries, all_queries - first);
    keys = attrs.causal ? std::min(all_keys, first + queries) : all_keys;
    key_width = row_length(launch.in(1));
    pair_width = row_length(launch.in(2));
    value_width = pair_width - key_width;
    row = matrix * all_queries + first;
    pair_offset = matrix * all_keys * pair_width;
    query = launch.in(1).as<T>() + row * key_width;
    key = launch.in(2).as<T>() + pair_offset;
    value = key + key_width;
    terms = mask.as<T>() + first * mask.strides[rank - 2];
    for (int axis = rank - 3; axis >= 0; matrix /= mask.sizes[axis--])
      terms += matrix % mask.sizes[axis] * mask.strides[axis];
  }

  void compute_weights(T* weights) const {
    multiply({queries, keys, key_width, query, key_width, 1, key, 1, pair_width, weights, keys});
    const int64_t row_stride = mask.strides[mask.rank - 2], stride = mask.strides[mask.rank - 1];
    for (int64_t i = 0, n = keys; i < queries; ++i) {
      T* __restrict const scores = weights + i * n;
      const T* const added = terms + i * row_stride;
      for (int64_t j = 0, end = attrs.has_mask ? n : 0; j < end; ++j) {
        const T term = added[j * stride], sum = scores[j] + term;
        scores[j] = term == -infinity<T> ? term : sum;
      }
      if (attrs.causal) std::fill(scores + std::min(first + i + 1, n), scores + n, -infinity<T>);
    }
    over_rows(Prim::softmax, weights, nullptr);
  }

  /// Runs softmax, or its gradient, in place.
  void over_rows(Prim prim, T* x, T* weights) const {
    const SoftmaxAttrs softmax{.log = false, .masked = true};
    const Layout rows{x, queries * keys, mask.dtype, -1, 2, true, true, {queries, keys}, {keys, 1}};
    Layout second = rows;
    second.data = weights;
    simd().rows({prim, weights ? 2 : 1, &softmax, {&rows, &second}, {&rows}});
  }

  static void multiply(const Product<T>& product) { real_loops<T>(simd()).multiply(product); }

  const AttentionAttrs& attrs;
  const Layout& mask;
  int64_t first, queries, keys;
  int64_t key_width, value_width, pair_width;
  int64_t row, pair_offset;  // of its first query among all, and of its first key
  const T *query, *key, *value, *terms;
};

/// Calls body(band, its weights, as much spare room) for each. One thread takes a whole matrix.
template <class T>
void for_each_band(const Launch& launch, bool needs_spare, const auto& body) {
  const Layout& mask = launch.in(0);
  const int64_t queries = mask.sizes[mask.rank - 2], keys = mask.sizes[mask.rank - 1];
  const int64_t room = std::min(queries, band_queries) * keys;
  const double nanoseconds = 0.03 * static_cast<double>(queries * keys * row_length(launch.in(2)));
  parallel_for(mask.numel / (queries * keys), nanoseconds, [&](int64_t begin, int64_t end) {
    const Scratch<T> weights(room), spare(needs_spare ? room : 0);
    for (int64_t matrix = begin; matrix < end; ++matrix) {
      for (int64_t first = 0; first < queries; first += band_queries) {
        const Band<T> band(launch, matrix, first);
        band.compute_weights(weights.data());
        body(band, weights.data(), spare.data());
      }
    }
  });
}

}  // namespace

void attention(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    for_each_band<T>(launch, false, [&](const Band<T>& b, T* weights, T* /*spare*/) {
      b.multiply({b.queries, b.value_width, b.keys, weights, b.keys, 1, b.value, b.pair_width, 1,
                  launch.out().as<T>() + b.row * b.value_width, b.value_width});
    });
  });
}

void attention_grad(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    std::fill_n(launch.out(1).as<T>(), launch.out(1).numel, T(0));
    for_each_band<T>(launch, true, [&](const Band<T>& b, T* weights, T* dscores) {
      const T* const dy = launch.in(3).as<T>() + b.row * b.value_width;
      T* const dkey = launch.out(1).as<T>() + b.pair_offset;
      const auto add_transposed_product = [&](T* sum, const T* left, const T* right, int64_t n) {
        b.multiply({b.keys, n, b.queries, left, 1, b.keys, right, n, 1, sum, b.pair_width, sum,
                    b.pair_width});
      };
      add_transposed_product(dkey + b.key_width, weights, dy, b.value_width);
      b.multiply({b.queries, b.keys, b.value_width, dy, b.value_width, 1, b.value, 1, b.pair_width,
                  dscores, b.keys});
      b.over_rows(Prim::softmax_grad, dscores, weights);
      add_transposed_product(dkey, dscores, b.query, b.key_width);
      b.multiply({b.queries, b.key_width, b.keys, dscores, b.keys, 1, b.key, b.pair_width, 1,
                  launch.out().as<T>() + b.row * b.key_width, b.key_width});
    });
  });
}

}  // namespace reel::detail::host
