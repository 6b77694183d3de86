#include "codegen/fold.h"

#include <bit>

#include "cpu/folds.h"

namespace reel::detail::compiler {
namespace {

template <class R>
void absorb_with(const Fold& fold, void* memory, const void* first, int64_t at, int64_t n,
                 void* out) {
  using T = typename R::Element;
  auto* totals = static_cast<typename R::Total*>(memory);
  const auto* x = static_cast<const T*>(first);
  const R reduction{nullptr, nullptr, static_cast<T*>(out), fold.scale, fold.widens};
  const auto [rows, columns, pieces] = fold.folding;
  if (columns == 1 && n == rows && pieces == 1 && at == 0) {  // the common small sum, in one go
    auto total = R::identity();
    host::fold_rows<R>(&total, x, n, 1, 1, 1);
    return reduction.finish(0, total);
  }
  if (columns == 1 && rows <= 8 && at % rows == 0 && n % rows == 0) {  // short rows, as of points
    for (int64_t target = at / rows; n > 0; n -= rows) {
      auto total = R::identity();
      for (int64_t k = 0; k < rows; ++k) total = R::combine(total, R::term(*x++));
      reduction.finish(target++, total);
    }
    return;
  }
  const auto divide = [](int64_t a, int64_t b) {
    return a < b ? 0 : b == 1 ? a : Loops<1>::divide(a, b);
  };
  const int64_t line = divide(at, columns), slab = divide(line, rows);
  int64_t column = at - line * columns, row = line - slab * rows;
  int64_t piece = divide(row, fold.piece_rows), target = (slab * pieces + piece) * columns;
  while (n > 0) {
    const int64_t begin = piece * fold.piece_rows, end = std::min(rows, begin + fold.piece_rows);
    if (row == begin && column == 0) std::fill_n(totals, columns, R::identity());
    const bool is_whole = column == 0 && n >= columns;
    const int64_t height = is_whole ? std::min(divide(n, columns), end - row) : 1;
    const int64_t width = std::min(n, columns - column);
    host::fold_rows<R>(totals + column, x, height, columns, width, 1);
    x += height * width;
    n -= height * width;
    if (column + width < columns) return;
    column = 0;
    row += height;
    if (row < end) continue;
    for (int64_t j = 0; j < columns; ++j) reduction.finish(target++, totals[j]);
    ++piece;
    if (row == rows) row = piece = 0;
  }
}

}  // namespace

Fold::Fold(const Routine& chain, const Routine::Instruction& fold)
    : folding(chain.folding),
      piece_rows(ceil_div(folding.rows, folding.pieces)),
      scale(std::bit_cast<double>(fold.number)),
      widens(chain.operands[fold.operand].view.dtype != fold.dtype) {
  const ReduceAttrs attrs{.reducer = fold.reducer};
  const Layout terms{.dtype = fold.dtype};
  with_reduction({Prim::reduce, 1, &attrs, {&terms}, {&terms}},
                 [&]<class R>(const R& /*reduction*/) { absorb = absorb_with<R>; });
}

}  // namespace reel::detail::compiler
