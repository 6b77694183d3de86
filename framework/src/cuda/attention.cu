// Attention over short sequences, in one launch, and its gradient in two. A team takes a query, and
// each of its lanes some of the keys.
#include "cuda/common.h"

namespace reel::detail::cuda {
namespace {

using namespace scalar_math;

/// A stack of strided matrices.
template <class T>
struct Heads {
  Heads() = default;
  explicit Heads(const Layout& x)
      : first(x.as<T>()),
        rows(x.sizes[x.rank - 2]),
        width(row_length(x)),
        row_stride(x.strides[x.rank - 2]),
        stride(x.strides[x.rank - 1]) {
    for (int axis = 0; axis + 2 < x.rank; ++axis) batch.nest(x.sizes[axis], {x.strides[axis]});
  }

  struct Head {
    T* first;
    int64_t row_stride, stride;
    __device__ T& operator()(int64_t row, int64_t column) const {
      return first[row * row_stride + column * stride];
    }
  };
  __device__ Head operator[](int64_t head) const {
    int64_t at[1];
    batch.locate(head, batch.depth, at);
    return {first + *at, row_stride, stride};
  }

  T* first = nullptr;
  int64_t rows = 0, width = 0, row_stride = 0, stride = 0;
  Loops<1> batch{};
};

template <class T>
struct Attention {
  using Head = typename Heads<T>::Head;

  Attention(const Launch& launch, T* room)
      : queries(launch.in(0)), keys(launch.in(1)), values(launch.in(2)), weights(room) {
    const auto& attrs = launch.attrs<AttentionAttrs>();
    if (attrs.has_mask) mask = Heads<T>(launch.in(3));
    scale = static_cast<T>(attrs.scale);
    is_causal = attrs.causal;
    hides = attrs.causal || attrs.has_mask;
  }

  static __device__ T team_sum(const Team& team, T x) {
    return team.fold(x, [](T a, T b) { return a + b; });
  }

  /// Where some queries may not see it, a row of values that is not finite counts as zeros.
  [[nodiscard]] __device__ bool is_flawed(const Head& v, int64_t key) const {
    bool is_finite = true;
    for (int64_t c = 0; hides && c < values.width; ++c) is_finite &= std::isfinite(v(key, c));
    return !is_finite;
  }

  /// How many of the keys it may see.
  [[nodiscard]] __device__ int64_t seen_by(int64_t query) const {
    return is_causal && query < keys.rows ? query + 1 : keys.rows;
  }

  /// Fills the query's row of weights, of which each lane may read its own.
  __device__ T* weigh(const Team& team, int64_t head, int64_t query) const {
    const Head q = queries[head], k = keys[head], terms = mask[head];
    T* const row = weights + (head * queries.rows + query) * keys.rows;
    T peak = -infinity<T>, total = 0;
    for (int64_t key = team.lane; key < keys.rows; key += team.size) {
      T score = key >= seen_by(query) ? -infinity<T> : mask.first ? terms(query, key) : 0;
      if (score != -infinity<T>) {
        T dot = 0;
        for (int64_t c = 0; c < keys.width; ++c)
          dot = std::fma(q(query, c) * scale, k(key, c), dot);
        score += dot;
      }
      peak = maximum(peak, row[key] = score);
    }
    peak = team.fold(peak, [](T a, T b) { return maximum(a, b); });
    const bool is_blank = peak == -infinity<T>;
    for (int64_t key = team.lane; key < keys.rows; key += team.size)
      total += row[key] = is_blank ? 0 : std::exp(row[key] - peak);
    const T factor = is_blank ? 0 : 1 / team_sum(team, total);
    for (int64_t key = team.lane; key < keys.rows; key += team.size) row[key] *= factor;
    return row;
  }

  Heads<T> queries, keys, values, mask;
  T* weights;  // [heads, queries, keys]
  T scale;
  bool is_causal, hides;
};

template <class T>
struct AttendQuery {
  Attention<T> a;
  Heads<T> out;

  __device__ void operator()(const Team& team, int64_t i) const {
    const int64_t head = Loops<1>::divide(i, a.queries.rows), query = i - head * a.queries.rows;
    const T* const row = a.weigh(team, head, query);
    const auto v = a.values[head], y = out[head];
    const int64_t seen = a.seen_by(query);
    bool is_finite = true;
    for (int64_t c = 0; c < out.width; ++c) {
      T total = 0;
      for (int64_t key = team.lane; key < seen; key += team.size) {
        if (!a.hides || row[key] != 0) total = std::fma(row[key], v(key, c), total);
      }
      total = a.team_sum(team, total);
      is_finite = is_finite && std::isfinite(total);
      if (team.lane == 0) y(query, c) = total;
    }
    // As on the CPU, a flawed row of values spoils all of a query that gives it a weight.
    for (int64_t c = 0; a.hides && !is_finite && team.lane == 0 && c < out.width; ++c)
      y(query, c) = std::numeric_limits<T>::quiet_NaN();
  }
};

/// The weights again, and the gradient of the scores.
template <class T>
struct PullScores {
  Attention<T> a;
  Heads<T> dy;
  T* dscores;

  __device__ void operator()(const Team& team, int64_t i) const {
    const int64_t head = Loops<1>::divide(i, a.queries.rows), query = i - head * a.queries.rows;
    const T* const row = a.weigh(team, head, query);
    T* const slopes = dscores + i * a.keys.rows;
    const auto v = a.values[head], g = dy[head];
    T mean = 0;
    for (int64_t key = team.lane; key < a.keys.rows; key += team.size) {
      T dot = 0;
      for (int64_t c = 0; c < dy.width && row[key] != 0; ++c)
        dot = std::fma(g(query, c), v(key, c), dot);
      slopes[key] = !std::isfinite(dot) && a.is_flawed(v, key) ? 0 : dot;
      mean += strong_mul(slopes[key], row[key]);
    }
    mean = a.team_sum(team, mean);
    for (int64_t key = team.lane; key < a.keys.rows; key += team.size)
      slopes[key] = strong_mul(slopes[key] - mean, row[key]) * a.scale;
  }
};

/// One element of the gradient of the queries, the keys or the values, in that order.
template <class T>
struct PullElement {
  PullScores<T> s;
  Heads<T> dqueries, dkeys, dvalues;
  int64_t query_count, key_count;  // of the elements

  __device__ void operator()(int64_t i) const {
    const Attention<T>& a = s.a;
    const bool is_query = i < query_count, is_value = i >= query_count + key_count;
    const Heads<T>& out = is_query ? dqueries : is_value ? dvalues : dkeys;
    i -= is_query ? 0 : is_value ? query_count + key_count : query_count;
    const int64_t line = Loops<1>::divide(i, out.width), column = i - line * out.width;
    const int64_t head = Loops<1>::divide(line, out.rows), row = line - head * out.rows;
    const T* factors = (is_value ? a.weights : s.dscores) + head * a.queries.rows * a.keys.rows +
                       (is_query ? row * a.keys.rows : row);
    const Heads<T>& source = is_query ? a.keys : is_value ? s.dy : a.queries;
    const auto terms = source[head];
    T total = 0;
    for (int64_t k = 0; k < source.rows; ++k, factors += is_query ? 1 : a.keys.rows) {
      const T term = terms(k, column);
      if (!is_query || !a.hides || std::isfinite(term)) total = std::fma(*factors, term, total);
    }
    out[head](row, column) = is_value && a.is_flawed(a.values[head], row) ? 0 : total;
  }
};

int64_t rows_of(const Layout& x) { return x.numel / row_length(x); }
int64_t key_count(const Launch& launch) { return launch.in(1).sizes[launch.in(1).rank - 2]; }
/// A small team, since each element of a result takes a sum across it.
int team_for(const Launch& launch) { return team_size(std::min<int64_t>(key_count(launch), 8)); }

}  // namespace

void attention(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    const int64_t rows = rows_of(launch.in(0));
    const Temporary<T> weights(rows * key_count(launch));
    each_team(rows, team_for(launch),
              AttendQuery<T>{{launch, weights.data()}, Heads<T>(launch.out())});
  });
}

void attention_grad(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    const int64_t rows = rows_of(launch.in(0));
    const Temporary<T> weights(rows * key_count(launch)), dscores(rows * key_count(launch));
    const PullScores<T> scores{
        {launch, weights.data()}, Heads<T>(launch.in(launch.input_count - 1)), dscores.data()};
    each_team(rows, team_for(launch), scores);
    const Layout &queries = launch.out(0), &keys = launch.out(1), &values = launch.out(2);
    each_index(queries.numel + keys.numel + values.numel,
               PullElement<T>{scores, Heads<T>(queries), Heads<T>(keys), Heads<T>(values),
                              queries.numel, keys.numel});
  });
}

}  // namespace reel::detail::cuda
