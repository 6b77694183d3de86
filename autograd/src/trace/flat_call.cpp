// How the arguments and results of a call are compared, listed and rebuilt.
#include <reel/detail/flat_call.h>
#include <reel/internal/apply.h>

#include <algorithm>

namespace reel::detail {

bool are_identical(std::span<const Tensor> a, std::span<const Tensor> b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return Access::array(x) == Access::array(y) && Access::node(x) == Access::node(y);
  });
}

bool are_identical(std::span<const Variable> a, std::span<const Variable> b) {
  return std::ranges::equal(a, b, {}, &Variable::id, &Variable::id);
}

void put(FlatResults& results, Tensor part) { results.tensors.push_back(std::move(part)); }

void put(FlatResults& results, const Tensors& part) {
  results.lengths.push_back(part.size());
  results.tensors.insert(results.tensors.end(), part.begin(), part.end());
}

void take(FlatResults& results, Tensors& part) {
  part.resize(results.lengths[results.next_length++]);
  for (Tensor& each : part) take(results, each);
}

}  // namespace reel::detail
