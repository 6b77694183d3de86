// Reductions, shaping, indexing and linear algebra.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "table.h"

namespace reel::test {
namespace {

using Row = std::vector<double>;

/// Over axes 0 and 2 of a tensor of rank 3.
OpCase reduction(std::string name, const std::function<Tensor(const Tensor&, const Axes&)>& op,
                 const std::function<double(const Row&)>& reference) {
  const auto of_terms = [=](Inputs x, Index i) {
    Row terms;
    for (int k = 0; k < 6; ++k) terms.push_back(x[0](k / 3, i[0], k % 3));
    return reference(terms);
  };
  return {std::move(name),
          {{2, 4, 3}},
          {4},
          [=](const Tensors& x) { return op(x[0], {0, -1}); },
          of_terms};
}

double powers(const Row& v, double p, double centre = 0) {
  return total(std::ssize(v), [&](int64_t k) { return std::pow(std::abs(v[k] - centre), p); });
}
double mean_of(const Row& v) { return std::reduce(v.begin(), v.end()) / 6; }

/// The column of the k-th smallest element in a row of 4.
double ranked(const Dense& x, int64_t row, int64_t k) {
  std::vector<int> order{0, 1, 2, 3};
  std::ranges::sort(order, {}, [&](int column) { return x(row, column); });
  return order[k];
}
double kth(const Dense& x, int64_t row, int64_t k) {
  return x(row, static_cast<int>(ranked(x, row, k)));
}
double exp_sum(const Dense& x, int64_t column) {
  return total(3, [&](int64_t k) { return std::exp(x(k, column)); });
}
double contracted(int64_t n, const auto& a, const auto& b) {
  return total(n, [&](int64_t k) { return a(k) * b(k); });
}

Tensor indices(const Tensor& like) { return tensor({2, 0, 2}).to(like.device()); }
int index_at(int64_t k) { return k == 1 ? 0 : 2; }
Tensor checkered(const Tensor& like) {
  return tensor({true, false, false, true}).to(like.device());
}
Tensor dominant(const Tensor& a) { return a + 8 * eye(3, a.dtype(), a.device()); }
Tensor positive(const Tensor& a) { return dominant(matmul(a, transpose(a))); }

Tensor with_parts_set(const Tensors& x) {
  Tensor y = x[0];
  y.set({slice(), indices(y)}, x[1]);  // column 2 twice: the last write counts
  y.set({0, slice(1, 2)}, 5);
  return y;
}

Tensor from_eigh(const Tensor& a) {
  const auto [values, vectors] = eigh(a);
  return matmul(vectors * values, transpose(vectors));
}

Tensor from_svd(const Tensor& a) {
  const auto [u, s, vh] = svd(a);
  return matmul(u * unsqueeze(s, -2), vh);
}

}  // namespace

// clang-format off
#define REDUCE(name, op, ...) reduction(name, [](const Tensor& x, const Axes& axes) { return op; }, [](const Row& v) -> double { return __VA_ARGS__; })
#define ALONG(...) [&](int64_t k) { return __VA_ARGS__; }

std::vector<OpCase> structure_cases() {
  return {
    REDUCE("sum", sum(x, axes), 6 * mean_of(v)),
    REDUCE("mean", mean(x, axes), mean_of(v)),
    REDUCE("prod", prod(x, axes), std::reduce(v.begin(), v.end(), 1.0, std::multiplies())),
    REDUCE("amax", amax(x, axes), std::ranges::max(v)),
    REDUCE("amin", amin(x, axes), std::ranges::min(v)),
    REDUCE("any", any(x > 1.5, axes), std::ranges::max(v) > 1.5),
    REDUCE("all", all(x > -1.5, axes), std::ranges::min(v) > -1.5),
    REDUCE("var", var(x, axes), powers(v, 2, mean_of(v)) / 5),
    REDUCE("stddev", stddev(x, axes, {.correction = 0}), std::sqrt(powers(v, 2, mean_of(v)) / 6)),
    REDUCE("logsumexp", logsumexp(x, axes), std::log(total(6, ALONG(std::exp(v[k]))))),
    REDUCE("vector_norm", vector_norm(x, 2, axes), std::sqrt(powers(v, 2))),
    REDUCE("vector_norm_3", vector_norm(x, 3, axes), std::cbrt(powers(v, 3))),
    {"argmax", {{3, 4}}, {3}, OP(argmax(x[0], 1)), REF(ranked(x[0], i[0], 3)), 1},
    {"argmin", {{3, 4}}, {3}, OP(argmin(x[0], 1)), REF(ranked(x[0], i[0], 0)), 1},
    {"max", {{3, 4}}, {3}, OP(max(x[0], 1).values), REF(kth(x[0], i[0], 3)), 1},
    {"min", {{3, 4}}, {3}, OP(min(x[0], 1).indices), REF(ranked(x[0], i[0], 0)), 1},
    {"sort", {{3, 4}}, {3, 4}, OP(sort(x[0]).values), REF(kth(x[0], i[0], i[1])), 1},
    {"topk", {{3, 4}}, {3, 2}, OP(topk(x[0], 2).values), REF(kth(x[0], i[0], 3 - i[1])), 1},
    {"cumsum", {{3, 4}}, {3, 4}, OP(cumsum(x[0], 0)), REF(total(i[0] + 1, ALONG(x[0](k, i[1])))), 1},
    {"softmax", {{3, 4}}, {3, 4}, OP(softmax(x[0], 0)), REF(std::exp(x[0].at(i)) / exp_sum(x[0], i[1])), 1},
    {"log_softmax", {{3, 4}}, {3, 4}, OP(log_softmax(x[0], 0)), REF(x[0].at(i) - std::log(exp_sum(x[0], i[1]))), 1},

    {"reshape", {{3, 4}}, {2, 6}, OP(reshape(x[0], {-1, 6})), REF(x[0].values[6 * i[0] + i[1]]), 1},
    {"flatten", {{2, 3, 2}}, {2, 6}, OP(flatten(x[0], 1)), REF(x[0].values[6 * i[0] + i[1]]), 1},
    {"squeeze", {{3, 1, 2}}, {3, 2}, OP(squeeze(x[0])), REF(x[0](i[0], 0, i[1])), 1},
    {"unsqueeze", {{3, 2}}, {3, 1, 2}, OP(unsqueeze(x[0], 1)), REF(x[0](i[0], i[2])), 1},
    {"transpose", {{3, 2}}, {2, 3}, OP(transpose(x[0])), REF(x[0](i[1], i[0])), 1},
    {"permute", {{2, 3, 4}}, {4, 2, 3}, OP(permute(x[0], {2, 0, 1})), REF(x[0](i[1], i[2], i[0])), 1},
    {"flip", {{3, 2}}, {3, 2}, OP(flip(x[0], 0)), REF(x[0](2 - i[0], i[1])), 1},
    {"expand", {{3, 1}}, {2, 3, 4}, OP(expand(x[0], {2, -1, 4})), REF(x[0](i[1], 0)), 1},
    {"cat", {{3, 2}, {3, 1}}, {3, 3}, OP(cat(x, 1)), REF(i[1] < 2 ? x[0].at(i) : x[1].at(i)), 2},
    {"stack", {{3}, {3}}, {3, 2}, OP(stack(x, 1)), REF(x[i[1]](i[0])), 2},
    {"split", {{2, 5}}, {2, 2}, OP(split(x[0], 3, 1)[1]), REF(x[0](i[0], i[1] + 3)), 1},
    {"narrow", {{2, 5}}, {2, 3}, OP(narrow(x[0], 1, 1, 3)), REF(x[0](i[0], i[1] + 1)), 1},
    {"select", {{2, 5}}, {2}, OP(select(x[0], 1, -2)), REF(x[0](i[0], 3)), 1},
    {"repeat", {{2, 3}}, {4, 6}, OP(repeat(x[0], {2, 2})), REF(x[0](i[0] % 2, i[1] % 3)), 1},
    {"pad", {{2, 3}}, {2, 4}, OP(pad(x[0], {2, -1})), REF(x[0](i[0], i[1] - 2)), 1},
    {"tril", {{3, 4}}, {3, 4}, OP(tril(x[0], 1)), REF(i[1] <= i[0] + 1 ? x[0].at(i) : 0), 1},
    {"triu", {{3, 4}}, {3, 4}, OP(triu(x[0])), REF(i[1] >= i[0] ? x[0].at(i) : 0), 1},
    {"diag", {{3}}, {3, 3}, OP(diag(x[0])), REF(i[0] == i[1] ? x[0](i[0]) : 0), 1},
    {"diagonal", {{3, 4}}, {3}, OP(diagonal(x[0], 1)), REF(x[0](i[0], i[0] + 1)), 1},

    {"index_select", {{2, 3}}, {2, 3}, OP(index_select(x[0], 1, indices(x[0]))), REF(x[0](i[0], index_at(i[1]))), 1},
    {"gather", {{3, 4}}, {1, 3}, OP(gather(x[0], 0, unsqueeze(indices(x[0]), 0))), REF(x[0](index_at(i[1]), i[1]))},
    {"scatter_add", {{4}, {3}}, {4}, OP(scatter_add(x[0], 0, indices(x[0]), x[1])), REF(x[0].at(i) + total(3, ALONG(index_at(k) == i[0] ? x[1](k) : 0)))},
    {"masked_select", {{2, 4}}, {4}, OP(masked_select(x[0], x[0] * checkered(x[0]) != 0)), REF(x[0](i[0] / 2, i[0] % 2 * 3)), 1, -2, 2, true},
    {"nonzero", {{2, 4}}, {4, 2}, OP(nonzero(x[0] * checkered(x[0]))), REF(static_cast<double>(i[1] == 0 ? i[0] / 2 : i[0] % 2 * 3)), 1, -2, 2, true},
    {"one_hot", {{3}}, {3, 4}, OP(one_hot(x[0].to(i64), 4)), REF(static_cast<int>(x[0](i[0])) == i[1]), 1, 0, 4},
    {"getitem", {{2, 4, 3}}, {2, 2, 3}, OP(x[0](ellipsis, slice({}, {}, -2), indices(x[0]))), REF(x[0](i[0], 3 - 2 * i[1], index_at(i[2]))), 1},
    {"setitem", {{2, 3}, {2, 3}}, {2, 3}, with_parts_set, REF(i[1] != 1 ? x[1](i[0], i[1] == 0 ? 1 : 2) : i[0] == 0 ? 5 : x[0].at(i))},

    {"matmul", {{2, 2, 3}, {1, 3, 2}}, {2, 2, 2}, OP(matmul(x[0], x[1])), REF(contracted(3, ALONG(x[0](i[0], i[1], k)), ALONG(x[1](0, k, i[2])))), 1},
    {"matmul_vector", {{2, 3}, {3}}, {2}, OP(matmul(x[0], x[1])), REF(contracted(3, ALONG(x[0](i[0], k)), x[1])), 1},
    {"dot", {{4}, {4}}, {}, OP(dot(x[0], x[1])), REF(contracted(4, x[0], x[1]))},
    {"outer", {{2}, {3}}, {2, 3}, OP(outer(x[0], x[1])), REF(x[0](i[0]) * x[1](i[1])), 1},
    {"einsum", {{2, 3, 3}, {3, 2}, {2}}, {2}, OP(einsum("...ii,ij,j", x)), REF(total(6, ALONG(x[0](i[0], k / 2, k / 2) * x[1](k / 2, k % 2) * x[2](k % 2)))), 1},
    // A factorization is checked by multiplying it out again.
    {"solve", {{3, 3}, {3, 2}}, {3, 2}, OP(matmul(dominant(x[0]), solve(dominant(x[0]), x[1]))), REF(x[1].at(i))},
    {"solve_triangular", {{3, 3}, {3, 2}}, {3, 2}, OP(matmul(tril(dominant(x[0])), solve_triangular(dominant(x[0]), x[1], {}))), REF(x[1].at(i))},
    {"inv", {{3, 3}, {3, 2}}, {3, 2}, OP(matmul(dominant(x[0]), matmul(inv(dominant(x[0])), x[1]))), REF(x[1].at(i))},
    {"cholesky_solve", {{3, 3}, {3, 2}}, {3, 2}, OP(matmul(positive(x[0]), cholesky_solve(x[1], cholesky(positive(x[0]))))), REF(x[1].at(i))},
    {"det", {{2, 2, 2}}, {2}, OP(det(x[0])), REF(x[0](i[0], 0, 0) * x[0](i[0], 1, 1) - x[0](i[0], 0, 1) * x[0](i[0], 1, 0)), 1},
    {"slogdet", {{2, 2, 2}}, {2}, OP(slogdet(x[0]).sign * exp(slogdet(x[0]).logabsdet)), REF(x[0](i[0], 0, 0) * x[0](i[0], 1, 1) - x[0](i[0], 0, 1) * x[0](i[0], 1, 0)), 1},
    {"matrix_exp", {{2, 2, 2}}, {2}, OP(det(matrix_exp(x[0]))), REF(std::exp(x[0](i[0], 0, 0) + x[0](i[0], 1, 1))), 1, -1, 1},
    {"eigh", {{3, 3}}, {3, 3}, OP(from_eigh(x[0] + transpose(x[0]))), REF(x[0].at(i) + x[0](i[1], i[0]))},
    {"svd_tall", {{2, 3, 2}}, {2, 3, 2}, OP(from_svd(x[0])), REF(x[0].at(i)), 1},
    {"svd_wide", {{2, 3}}, {2, 3}, OP(from_svd(x[0])), REF(x[0].at(i))},
    {"qr_tall", {{2, 3, 2}}, {2, 3, 2}, OP(matmul(qr(x[0]).q, qr(x[0]).r)), REF(x[0].at(i)), 1},
    {"qr_wide", {{2, 3}}, {2, 3}, OP(matmul(qr(x[0]).q, qr(x[0]).r)), REF(x[0].at(i))},
    {"lstsq", {{3, 1}, {3}}, {1}, OP(lstsq(x[0], x[1])), REF(contracted(3, ALONG(x[0](k, 0)), x[1]) / contracted(3, ALONG(x[0](k, 0)), ALONG(x[0](k, 0))))},
    {"trace", {{2, 3}}, {}, OP(trace(x[0])), REF(x[0](0, 0) + x[0](1, 1))},
    {"cross", {{2, 3}, {3}}, {2, 3}, OP(cross(x[0], x[1])), REF(x[0](i[0], (i[1] + 1) % 3) * x[1]((i[1] + 2) % 3) - x[0](i[0], (i[1] + 2) % 3) * x[1]((i[1] + 1) % 3)), 1},
    {"cumprod", {{2, 3}}, {2, 3}, OP(cumprod(x[0], 1)), REF(x[0](i[0], 0) * (i[1] > 0 ? x[0](i[0], 1) : 1) * (i[1] > 1 ? x[0](i[0], 2) : 1)), 1},
    {"roll", {{2, 3}}, {2, 3}, OP(roll(x[0], -1, 1)), REF(x[0](i[0], (i[1] + 1) % 3)), 1},
    {"chunk", {{2, 5}}, {2, 2}, OP(chunk(x[0], 2, 1)[1]), REF(x[0](i[0], i[1] + 3)), 1},
    {"scatter", {{4}, {1}}, {4}, OP(scatter(x[0], 0, tensor({2}).to(x[0].device()), x[1])), REF(i[0] == 2 ? x[1](0) : x[0].at(i))},
    {"index_add", {{3, 2}, {2, 2}}, {3, 2}, OP(index_add(x[0], 0, tensor({1, 1}).to(x[0].device()), x[1])), REF(x[0].at(i) + (i[0] == 1 ? x[1](0, i[1]) + x[1](1, i[1]) : 0))},
    {"cholesky", {{3, 3}}, {3, 3}, OP(matmul(tril(cholesky(positive(x[0]))), cholesky(positive(x[0]), {.upper = true}))),
     REF(contracted(3, ALONG(x[0](i[0], k)), ALONG(x[0](i[1], k))) + (i[0] == i[1] ? 8 : 0))},
  };
}
// clang-format on

}  // namespace reel::test
