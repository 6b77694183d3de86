// The reduction engine: one pass, in pieces that depend on the shape and strides alone, so that
// results are the same bits for any thread count.
#include <reel/internal/scratch.h>

#include <algorithm>

#include "core/thread_pool.h"
#include "cpu/folds.h"
#include "cpu/kernels.h"
#include "cpu/simd/table.h"
#include "kernels/loops.h"
#include "kernels/reducers.h"

namespace reel::detail::host {
namespace {

constexpr int64_t piece_elements = 1 << 16, short_row = 12;
constexpr int64_t block_width = 1024;  // of the totals that a pass over columns keeps in L1

template <class R>
class Engine {
  using T = typename R::Element;
  using Total = typename R::Total;

 public:
  Engine(const R& reduction, const ReduceLoops& loops) : reduction_(reduction), loops_(loops) {
    // A block is one output along rows, or neighbouring outputs along columns.
    // Many short rows go as columns too.
    const bool may_turn = std::is_floating_point_v<T> && R::reducer != Reducer::sum &&
                          loops.reduced.depth == 1 && loops.reduced.inner_stride(0) == 1;
    along_rows_ = loops.along_rows && (loops.terms > (may_turn ? most_short_terms : short_row) ||
                                       loops.kept.inner_size() < 8);
    columns_ = along_rows_ ? 1 : loops.kept.inner_size();
    width_ = std::min(columns_, block_width);
    blocks_per_row_ = columns_ <= block_width ? 1 : ceil_div(columns_, block_width);
    piece_terms_ = loops.terms * width_ <= piece_elements
                       ? piece_elements
                       : std::max<int64_t>(piece_elements / width_, 256);
    pieces_ = loops.terms <= piece_terms_ ? 1 : ceil_div(loops.terms, piece_terms_);
  }

  void run() const {
    const int64_t blocks = Loops<1>::divide(loops_.outputs, columns_) * blocks_per_row_;
    const double cost =
        0.03 * sizeof(T) * static_cast<double>(std::min(loops_.terms, piece_terms_) * width_) + 10;
    if (pieces_ == 1) {
      return parallel_for(blocks, cost, [&](int64_t begin, int64_t end) {
        Total totals[block_width];
        for (int64_t i = begin; i < end; ++i) {
          const Block block = block_at(i);
          gather(block, 0, totals);
          finish(block, totals);
        }
      });
    }
    const Scratch<Total> partial(blocks * pieces_ * width_);
    parallel_for(blocks * pieces_, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        gather(block_at(i / pieces_), i % pieces_, &partial[i * width_]);
    });
    for (int64_t i = 0; i < blocks; ++i) {
      const Block block = block_at(i);
      Total* totals = &partial[i * pieces_ * width_];
      for (int64_t piece = 1; piece < pieces_; ++piece) {
        for (int64_t j = 0; j < block.width; ++j) {
          totals[j] = R::combine(totals[j], totals[piece * width_ + j]);
        }
      }
      finish(block, totals);
    }
  }

 private:
  struct Block {
    int64_t input, output, width;
  };

  [[nodiscard]] Block block_at(int64_t i) const {
    const Loops<2>& kept = loops_.kept;
    const int64_t row = blocks_per_row_ == 1 ? i : i / blocks_per_row_;
    const int64_t column = (i - row * blocks_per_row_) * block_width;
    int64_t at[2];
    kept.locate(row, along_rows_ ? kept.depth : kept.depth - 1, at);
    return {at[0] + column * kept.inner_stride(0), at[1] + column * kept.inner_stride(1),
            std::min(width_, columns_ - column)};
  }

  void finish(const Block& block, const Total* totals) const {
    const R reduction = reduction_;
    const int64_t stride = loops_.kept.inner_stride(1);
    for (int64_t j = 0; j < block.width; ++j)
      reduction.finish(block.output + j * stride, totals[j]);
  }

  /// Sets the block's totals to those of one piece of its terms.
  void gather(const Block& block, int64_t piece, Total* totals) const {
    std::fill_n(totals, block.width, R::identity());
    const Loops<1>& reduced = loops_.reduced;
    const int64_t run = reduced.inner_size();
    const int64_t end = std::min(loops_.terms, (piece + 1) * piece_terms_);
    for (int64_t at = piece * piece_terms_; at < end;) {
      int64_t offset[1];
      reduced.locate(at, reduced.depth, offset);
      const int64_t n = reduced.depth == 1 ? end - at : std::min(end - at, run - at % run);
      fold_rows<R>(totals, reduction_.x + block.input + *offset, n, reduced.inner_stride(0),
                   block.width, block.width == 1 ? 1 : loops_.kept.inner_stride(0));
      at += n;
    }
  }

  const R& reduction_;
  const ReduceLoops& loops_;
  bool along_rows_;
  int64_t columns_, width_, blocks_per_row_, piece_terms_, pieces_;
};

}  // namespace

void reduce(const Launch& launch) {
  const Layout& x = launch.in(0);
  if (launch.out().numel == 1 && x.dense && x.numel <= piece_elements && is_floating(x.dtype) &&
      launch.out().dtype == x.dtype && launch.attrs<ReduceAttrs>().reducer == Reducer::sum) {
    return with_real(x.dtype, [&]<class T>(T) {  // one run and one piece: there is nothing to plan
      const T* addend = launch.input_count > 1 ? launch.in(1).as<T>() : nullptr;
      Reduction<Reducer::sum, T>{x.as<T>(), addend, launch.out().as<T>(),
                                 launch.attrs<ReduceAttrs>().scale}
          .finish(0, real_loops<T>(simd()).fold_row[static_cast<size_t>(Reducer::sum)](x.as<T>(),
                                                                                       x.numel));
    });
  }
  const ReduceLoops loops(launch.in(0), launch.attrs<ReduceAttrs>().axes);
  with_reduction(launch, [&](const auto& reduction) { Engine(reduction, loops).run(); });
}

}  // namespace reel::detail::host
