// Feeds strided and broadcast operands to the SIMD loops, a tile at a time.
#include <algorithm>

#include "core/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/runs.h"
#include "cpu/simd/table.h"
#include "kernels/loops.h"

namespace reel::detail::host {
namespace {

constexpr int64_t tile_size = 480;  // whole vectors, and whole rows of up to 6
constexpr int64_t long_run = 128;   // worth a call of its own

/// One input, read in the order of the output's memory.
class Source {
 public:
  void open(const Layout& input, const Layout& out) {
    input_ = &input;
    loops_ = loops_in_order_of(out, input);
    const int64_t period = out.numel / loops_.sizes[0];
    period_ = loops_.depth > 1 && loops_.strides[0][0] == 0 && period <= tile_size ? period : 0;
  }

  /// The most elements from `begin` on that one `read` should take.
  [[nodiscard]] int64_t reach(int64_t begin) const {
    const int64_t run = loops_.inner_size();
    if (!is_read_in_place()) return tile_size;
    return loops_.depth == 1 ? run - begin : (Loops<1>::divide(begin, run) + 1) * run - begin;
  }

  /// A short pattern that repeats, such as a row for each of many, is laid out once.
  void prepare(void* room) const {
    if (period_ == 0 || is_read_in_place()) return;
    gather_range(room, input_->data, input_->dtype, loops_, 0,
                 std::min(tile_size + period_, loops_.count()));
  }

  /// Elements [begin, begin + n), in place if they are neighbours or all one; else in `room`.
  const void* read(int64_t begin, int64_t n, void* room, bool& repeated) const {
    const auto size = static_cast<int64_t>(size_of(input_->dtype));
    repeated = is_read_in_place() && loops_.inner_stride(0) == 0;
    if (is_read_in_place()) {
      int64_t offset[1];
      loops_.locate(begin, loops_.depth, offset);
      return input_->as<char>() + offset[0] * size;
    }
    if (period_ > 0)
      return static_cast<char*>(room) + (begin - Loops<1>::divide(begin, period_) * period_) * size;
    gather_range(room, input_->data, input_->dtype, loops_, begin, n);
    return room;
  }

 private:
  [[nodiscard]] bool is_read_in_place() const {
    const int64_t stride = loops_.inner_stride(0);
    return (stride == 0 || stride == 1) && (loops_.depth == 1 || loops_.inner_size() >= long_run);
  }

  const Layout* input_;
  Loops<1> loops_;
  int64_t period_;  // or 0
};

/// For a dense output.
void run_tiles(Loop loop, const Launch& launch, double nanoseconds) {
  const Layout& out = launch.out();
  Source sources[3];
  for (int k = 0; k < launch.input_count; ++k) sources[k].open(launch.in(k), out);
  const auto work = [&](int64_t first_tile, int64_t end_tile) {
    alignas(64) int64_t tiles[3][2 * tile_size];
    for (int k = 0; k < launch.input_count; ++k) sources[k].prepare(tiles[k]);
    const int64_t end = std::min(end_tile * tile_size, out.numel);
    for (int64_t at = first_tile * tile_size; at < end;) {
      int64_t n = end - at;
      for (int k = 0; k < launch.input_count; ++k) n = std::min(n, sources[k].reach(at));
      const void* in[3];
      unsigned repeated = 0;
      for (int k = 0; k < launch.input_count; ++k) {
        bool repeats = false;
        in[k] = sources[k].read(at, n, tiles[k], repeats);
        repeated |= unsigned{repeats} << k;
      }
      loop(out.as<char>() + at * static_cast<int64_t>(size_of(out.dtype)), in, repeated, n);
      at += n;
    }
  };
  parallel_for(ceil_div(out.numel, tile_size), nanoseconds * tile_size, work);
}

/// Small tensors go straight to the loop, if each is contiguous, one repeated element, or a short
/// strided vector.
bool run_directly(Loop loop, const Launch& launch) {
  constexpr int64_t short_vector = 128;
  alignas(64) int64_t packed[3][short_vector];
  const void* in[3];
  unsigned repeated = 0;
  for (int k = 0; k < launch.input_count; ++k) {
    const Layout& x = launch.in(k);
    in[k] = x.data;
    if (x.contiguous && x.rank != 0) continue;
    if (std::all_of(x.strides, x.strides + x.rank, [](int64_t stride) { return stride == 0; })) {
      repeated |= 1U << k;
    } else if (x.rank == 1 && x.numel <= short_vector) {
      with_bits(x.dtype, [&]<class T>(T) {
        copy_run(reinterpret_cast<T*>(packed[k]), 1, x.as<T>(), x.strides[0], x.numel);
      });
      in[k] = packed[k];
    } else {
      return false;
    }
  }
  loop(launch.out().data, in, repeated, launch.out().numel);
  return true;
}

/// If neighbours among 4- or 8-byte elements lie along another loop in the source than in the
/// target, copies them in squares.
template <class T>
bool copy_transposed(Loops<2> loops, const Layout& to, const Layout& from) {
  const int outer = loops.depth - 2;
  const auto across =
      std::find(loops.strides[1], loops.strides[1] + (outer + 1), 1) - loops.strides[1];
  if (across > outer || loops.inner_stride(0) != 1) return false;
  for (int64_t* each : {loops.sizes, loops.strides[0], loops.strides[1]})
    std::rotate(each + across, each + across + 1, each + outer + 1);
  constexpr int64_t side = 32;
  const int64_t rows = loops.inner_size(), columns = loops.sizes[outer];
  const int64_t to_stride = loops.strides[0][outer], from_stride = loops.inner_stride(1);
  const int64_t bands = ceil_div(columns, side);
  const auto transpose = real_loops<T>(simd()).transpose;
  const auto work = [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      int64_t at[2];
      loops.locate(item / bands, outer, at);
      const int64_t j = item % bands * side;
      for (int64_t i = 0; i < rows; i += side) {
        transpose(to.as<T>() + at[0] + j * to_stride + i, to_stride,
                  from.as<T>() + at[1] + i * from_stride + j, from_stride, std::min(side, rows - i),
                  std::min(side, columns - j));
      }
    }
  };
  parallel_for(to.numel / (rows * columns) * bands, 0.3 * static_cast<double>(side * rows), work);
  return true;
}

/// Whether rows of that many bytes are better copied piece by piece than by a call for each.
bool are_short(int64_t bytes) { return bytes >= 16 && bytes <= 512; }

bool copy_by_short_rows(Loops<2> loops, const Layout& to, const Layout& from) {
  const int64_t width = loops.inner_size(), bytes = width * static_cast<int64_t>(size_of(to.dtype));
  if (loops.depth < 2 || loops.inner_stride(0) != 1 || loops.inner_stride(1) != 1 ||
      !are_short(bytes))
    return false;
  --loops.depth;
  with_bits(to.dtype, [&]<class T>(T) {
    parallel_for(loops.count(), 0.05 * static_cast<double>(bytes), [&](int64_t begin, int64_t end) {
      for_each_run(loops, begin, end, [&](const int64_t* at, int64_t /*done*/, int64_t rows) {
        copy_short_rows(to.as<T>() + at[0], loops.inner_stride(0), from.as<T>() + at[1],
                        loops.inner_stride(1), 1, width, rows);
      });
    });
  });
  return true;
}

template <class T>
void gather_elements(T* tile, const T* from, const Loops<1>& loops, int64_t begin, int64_t n) {
  const int64_t stride = loops.inner_stride(0), width = loops.inner_size();
  if (loops.depth == 1) return copy_run(tile, 1, from + begin * stride, stride, n);
  const auto take_runs = [&](int64_t start, int64_t end) {
    if (start == end) return;
    for_each_run(loops, begin + start, begin + end,
                 [&](const int64_t* offset, int64_t done, int64_t count) {
                   copy_run(tile + start + done, 1, from + *offset, stride, count);
                 });
  };
  const bool by_pieces =
      (stride == 0 || stride == 1) && are_short(width * static_cast<int64_t>(sizeof(T)));
  if (n < 3 * width || (width >= 8 && !by_pieces)) return take_runs(0, n);
  const int64_t first_row = Loops<1>::divide(begin + width - 1, width),
                end_row = Loops<1>::divide(begin + n, width);
  const int64_t head = first_row * width - begin;
  take_runs(0, head);
  Loops<1> rows = loops;
  --rows.depth;
  for_each_run(rows, first_row, end_row, [&](const int64_t* offset, int64_t done, int64_t count) {
    T* const to = tile + head + done * width;
    if (by_pieces)
      return copy_short_rows(to, width, from + *offset, rows.inner_stride(0), stride, width, count);
    for (int64_t j = 0; j < width; ++j)  // column by column
      copy_run(to + j, width, from + *offset + j * stride, rows.inner_stride(0), count);
  });
  take_runs(end_row * width - begin, n);
}

void copy(const Layout& to, const Layout& from) {
  const Loops<2> loops = loops_over<2>({&to, &from});
  if (copy_by_short_rows(loops, to, from)) return;
  if (to.dtype == f32 && copy_transposed<float>(loops, to, from)) return;
  if (to.dtype == f64 && copy_transposed<double>(loops, to, from)) return;
  with_bits(to.dtype, [&]<class T>(T) {
    parallel_for(to.numel, 0.2, [&](int64_t begin, int64_t end) {
      for_each_run(loops, begin, end, [&](const int64_t* at, int64_t /*done*/, int64_t n) {
        copy_run(to.as<T>() + at[0], loops.inner_stride(0), from.as<T>() + at[1],
                 loops.inner_stride(1), n);
      });
    });
  });
}

template <class T>
class PreparedCopy final : public PreparedKernel {
 public:
  explicit PreparedCopy(const Loops<2>& loops) : loops_(loops) {}
  void run(void* const* addresses) const override {
    if (addresses[0] == addresses[1]) return;  // a result has taken over its input
    copy_run(static_cast<T*>(addresses[0]), loops_.inner_stride(0),
             static_cast<const T*>(addresses[1]), loops_.inner_stride(1), loops_.sizes[0]);
  }

 private:
  Loops<2> loops_;
};

template <class T>
class PreparedTranspose final : public PreparedKernel {
 public:
  explicit PreparedTranspose(const Loops<2>& loops) : loops_(loops) {}
  void run(void* const* addresses) const override {
    transpose_(static_cast<T*>(addresses[0]), loops_.strides[0][0], static_cast<T*>(addresses[1]),
               loops_.inner_stride(1), loops_.sizes[1], loops_.sizes[0]);
  }

 private:
  Loops<2> loops_;
  decltype(RealLoops<T>::transpose) transpose_ = real_loops<T>(simd()).transpose;
};

}  // namespace

void gather_range(void* tile, const void* first, DType dtype, const Loops<1>& loops, int64_t begin,
                  int64_t n) {
  with_bits(dtype, [&]<class T>(T) {
    gather_elements(static_cast<T*>(tile), static_cast<const T*>(first), loops, begin, n);
  });
}

std::unique_ptr<PreparedKernel> prepare_copy(const Layout& to, const Layout& from) {
  const Loops<2> loops = loops_over<2>({&to, &from});
  if (to.dtype != from.dtype || to.numel > 4096) return nullptr;
  if (loops.depth == 2 && loops.inner_stride(0) == 1 && loops.strides[1][0] == 1 &&
      is_floating(to.dtype)) {
    return with_real(to.dtype, [&]<class T>(T) -> std::unique_ptr<PreparedKernel> {
      return std::make_unique<PreparedTranspose<T>>(loops);
    });
  }
  if (loops.depth != 1) return nullptr;
  return with_bits(to.dtype, [&]<class T>(T) -> std::unique_ptr<PreparedKernel> {
    return std::make_unique<PreparedCopy<T>>(loops);
  });
}

void elementwise(const Launch& launch) {
  const Layout& out = launch.out();
  const DType dtype = launch.in(launch.input_count - 1).dtype;
  const Loop loop =
      simd().elementwise[static_cast<size_t>(launch.prim)][static_cast<size_t>(dtype)];
  if (out.numel <= 8192 && out.contiguous && run_directly(loop, launch)) return;
  run_tiles(loop, launch, nanoseconds_of(launch.prim, dtype));
}

/// Only a copy within one dtype may have a strided output.
void convert(const Launch& launch) {
  const Layout &from = launch.in(0), &to = launch.out();
  if (from.dtype == to.dtype && !(to.dense && from.rank == 0)) return copy(to, from);
  run_tiles(simd().convert[static_cast<size_t>(from.dtype)][static_cast<size_t>(to.dtype)], launch,
            0.2);
}

}  // namespace reel::detail::host
