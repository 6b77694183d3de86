// Calls a Realtime with tensors.
#pragma once

#include <reel/reel.h>

#include <optional>

namespace reel::test {

/// All elements, as one vector of f32.
inline Tensor in_one_row(const Tensors& list) {
  Tensors parts{zeros({0})};
  for (const Tensor& x : list) parts.push_back(flatten(x).to(f32));
  return cat(parts);
}

/// Undoes that.
inline Tensors split_like(const Tensor& row, const Tensors& models) {
  Tensors list;
  for (int64_t start = 0; const Tensor& like : models) {
    const Tensor part = narrow(row, 0, std::exchange(start, start + like.numel()), like.numel());
    list.push_back(reshape(part, like.shape()).to(like.dtype()));
  }
  return list;
}

/// For one argument and one result. It gives nothing if the call fails.
inline std::optional<Tensor> called(Realtime& f, const Tensor& x, const Shape& result) {
  const std::vector<float> input = x.to_vector<float>();
  std::vector<float> output = zeros(result).to_vector<float>();
  return f({input}, {output}) ? std::optional(tensor(output, result)) : std::nullopt;
}

}  // namespace reel::test
