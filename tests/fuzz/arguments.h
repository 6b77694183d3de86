// Turns a fuzzer's bytes into the arguments of ops: mostly small and valid, and at times extreme.
#pragma once

#include "target.h"

namespace reel::fuzz {

class Arguments {
 public:
  explicit Arguments(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] bool exhausted() const { return rest_.empty(); }
  /// 0 once the input is used up.
  int byte();
  bool flag() { return byte() % 2 == 1; }
  int64_t integer();
  int axis();
  double real();
  DType dtype() { return static_cast<DType>(5 - byte() % 6); }
  std::vector<int64_t> integers();
  std::vector<int> order();
  Shape shape() { return integers(); }
  /// One size or two, at least `least` unless extreme.
  Shape window(int64_t least);
  Axes axes();
  std::vector<Subscript> subscripts();
  nn::Reduction reduction() { return static_cast<nn::Reduction>(byte() % 4); }
  std::string equation();

  /// An earlier tensor, a new one, or none.
  Tensor tensor();
  /// The same, but a new one most likely has that rank, shape or dtype.
  Tensor of_rank(int rank);
  Tensor shaped(const Shape& shape, DType dtype);
  Tensor like(const Tensor& x) { return shaped(x.shape(), x.dtype()); }
  Tensor maybe(const Shape& shape, DType dtype) { return flag() ? shaped(shape, dtype) : Tensor(); }
  Operand operand();

  /// Adds a result to the transcript, and offers it to later ops.
  void keep(const Tensor& x);
  void keep(const Tensors& several);
  void keep(const ValuesAndIndices& both) { keep(Tensors{both.values, both.indices}); }
  /// Those of the kept tensors that take a gradient.
  [[nodiscard]] Tensors taped() const;
  void require_unchanged() const;

  std::string transcript;

 private:
  Tensor fresh(const Shape& shape, DType dtype);

  std::string_view rest_;
  std::vector<std::pair<Tensor, std::string>> kept_;  // each with its bits
};

}  // namespace reel::fuzz
