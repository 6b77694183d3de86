// Chooses the loop for a batch of matrix products, and shares it among threads.
#include "core/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/products.h"
#include "cpu/runs.h"
#include "kernels/matrices.h"

namespace reel::detail::host {
namespace {

/// C' = B' A', for a C of one row or one column, which is its own transpose in memory.
template <class T>
Product<T> transposed(const Product<T>& p) {
  return {p.n,      p.m,     p.k, p.b, p.b_column, p.b_step,        p.a,
          p.a_step, p.a_row, p.c, p.m, p.addend,   p.m == 1 ? 1 : 0};
}

template <class T>
Product<T> columns_of(Product<T> p, int64_t begin, int64_t end) {
  p.n = std::min(end, p.n) - begin;
  p.b += begin * p.b_column;
  p.c += begin;
  if (p.addend) p.addend += begin;
  return p;
}

template <class T>
Product<T> product_of(const Matrices& s) {
  return {s.m,      s.n,        s.k,     nullptr, s.a_row, s.a_step,    nullptr,
          s.b_step, s.b_column, nullptr, s.n,     nullptr, s.addend_row};
}

/// Of `Matrices` or a `Product`.
template <class T>
double nanoseconds_for(const auto& s) {
  return 0.006 * sizeof(T) * static_cast<double>(s.m * s.n) * static_cast<double>(s.k + 4);
}

/// The loop for a product, and whether that takes its transpose.
template <class T>
struct Method {
  Method(const Product<T>& p, bool has_addend) {
    const RealLoops<T>& loops = real_loops<T>(simd());
    if (p.is_packed || p.is_paired) {
      loop = p.is_packed && p.m == 1 ? loops.multiply_by_packed_row : loops.multiply;
      return;
    }
    const bool by_inner_products =
        (p.m == 1 || p.n == 1) && p.a_step == 1 && p.b_step == 1 && p.k >= 8;
    // Vectors run along the columns of C, so a single column is better computed as a row.
    const bool as_row = p.n == 1 && p.a_row == 1 && (!has_addend || p.addend_row == 1);
    transposes = by_inner_products ? p.n != 1 : as_row;
    // A tile would cross a wide B in narrow columns, which no prefetcher follows.
    const Product<T> q = transposes ? transposed(p) : p;
    const bool by_row = q.m == 1 && q.b_column == 1 && q.n >= 256 && q.k > 0;
    loop = by_inner_products ? loops.multiply_by_vector
           : by_row          ? loops.multiply_by_row
                             : loops.multiply;
  }

  void (*loop)(const Product<T>& product);
  bool transposes = false;
};

template <class T>
class PreparedProduct final : public PreparedKernel {
 public:
  PreparedProduct(const Product<T>& p, bool has_addend)
      : method_(p, has_addend),
        product_(method_.transposes ? transposed(p) : p),
        has_addend_(has_addend) {}

  void run(void* const* addresses) const override {
    Product<T> p = product_;
    p.c = static_cast<T*>(addresses[0]);
    p.a = static_cast<T*>(addresses[method_.transposes ? 2 : 1]);
    p.b = static_cast<T*>(addresses[method_.transposes ? 1 : 2]);
    if (has_addend_) p.addend = static_cast<T*>(addresses[3]);
    method_.loop(p);
  }

 private:
  Method<T> method_;
  Product<T> product_;
  bool has_addend_;
};

template <class T>
void share_out(Product<T> p) {
  const Epilogue* epilogue = std::exchange(p.epilogue, nullptr);
  // One row waits for its matrix to come from memory.
  const double nanoseconds = nanoseconds_for<T>(p) * (p.m == 1 ? 4 : 1);
  const Method<T> method(p, p.addend != nullptr);
  if (method.transposes) p = transposed(p);
  const auto loop = method.loop;
  if (p.m > 1 && p.n > 1) p.epilogue = std::exchange(epilogue, nullptr);

  // Each part of a split by rows packs all of B, but keeps its tiles wide and its rows on one core.
  const bool by_rows = p.m >= p.n || ((p.b_column == 1 || p.is_packed) && p.m >= 48);
  const int64_t band = by_rows       ? (p.m > 512 ? 24 : 6)
                       : p.is_packed ? std::max<int64_t>(p.b_step, 64)
                                     : 64,
                bands = ceil_div(by_rows ? p.m : p.n, band);
  parallel_for(bands, nanoseconds / static_cast<double>(bands), [&](int64_t begin, int64_t end) {
    loop(by_rows ? p.rows_from(begin * band, end * band) : columns_of(p, begin * band, end * band));
  });
  if (epilogue) (*epilogue)(p.c, p.m* p.n);
}

/// Rounds A, and B unless that is packed and so rounded already.
void multiply_rounded(Product<float> p) {
  // The pairs keep the orientation of their operand, so that each pass goes through it in order.
  const auto paired = [k = p.k](const float* x, int64_t count, int64_t& stride, int64_t& step) {
    if (step != 1 && stride == 1) return PairedSteps(x, 1, 0, k, std::exchange(step, count), count);
    return PairedSteps(x, count, std::exchange(stride, ceil_div(k, 2)), k, std::exchange(step, 1),
                       1);
  };
  const PairedSteps a = paired(p.a, p.m, p.a_row, p.a_step),
                    b = p.is_packed ? PairedSteps(p.b, 0, p.k, 1)
                                    : paired(p.b, p.n, p.b_column, p.b_step);
  p.a = a.data();
  p.k = a.half;
  if (p.is_packed) p.b_column = p.k;
  if (!p.is_packed) p.b = b.data();
  p.is_paired = true;
  share_out(p);
}

/// For a long batch of products that take less time than a tile's set-up.
template <class T, int Steps = 4>
void multiply_tiny(const Product<T>& product) {
  if constexpr (Steps > 0) {  // the common depths get loops of their own
    if (product.k != Steps) return multiply_tiny < T, Steps == 2 ? 0 : Steps - 1 > (product);
  }
  const Product<T> p = product;  // which no store can change
  for (int64_t i = 0; i < p.m; ++i) {
#pragma GCC unroll 1
    for (int64_t j = 0; j < p.n; ++j) {
      T sum = 0;
      for (int64_t step = 0; step < (Steps > 0 ? Steps : p.k); ++step)
        sum += p.a[i * p.a_row + step * p.a_step] * p.b[step * p.b_step + j * p.b_column];
      p.c[i * p.c_row + j] = p.addend ? sum + p.addend[i * p.addend_row + j] : sum;
    }
  }
}

}  // namespace

template <class T>
void multiply(const Product<T>& product, bool rounds) {
  if constexpr (sizeof(T) == 4) {
    if (rounds) return multiply_rounded(product);
  }
  share_out(product);
}
template void multiply(const Product<float>& product, bool rounds);
template void multiply(const Product<double>& product, bool rounds);

std::unique_ptr<PreparedKernel> prepare_matmul(const Launch& launch) {
  constexpr double most_nanoseconds = 2000;  // far too few for a second thread
  const Matrices s(launch);
  return with_real(launch.out().dtype, [&]<class T>(T) -> std::unique_ptr<PreparedKernel> {
    if (s.batch.count() != 1 || nanoseconds_for<T>(s) > most_nanoseconds) return nullptr;
    return std::make_unique<PreparedProduct<T>>(product_of<T>(s), launch.input_count > 2);
  });
}

void matmul(const Launch& launch) { matmul(launch, nullptr, nullptr); }

void matmul(const Launch& launch, const Epilogue* epilogue, const Panels* panels) {
  const Matrices s(launch);
  with_real(launch.out().dtype, [&]<class T>(T) {
    Product<T> first = product_of<T>(s);
    first.a = launch.in(0).as<T>();
    first.b = launch.in(1).as<T>();
    first.c = launch.out().as<T>();
    if (launch.input_count > 2) first.addend = launch.in(2).as<T>();
    if (panels) first.use(*panels);
    const bool rounds = panels ? panels->packing.is_paired : is_rounded(launch);
    const auto multiply_whole = [&](Product<T> p) {
      p.epilogue = epilogue;
      multiply(p, rounds);
    };
    const double nanoseconds = nanoseconds_for<T>(s);
    const int64_t count = s.batch.count();
    if (count == 1) return multiply_whole(first);
    const int64_t c_stride =
        launch.out().rank == 3 ? launch.out().strides[0] : s.m * s.n;  // a program may leave gaps
    // A long batch is shared out whole products at a time, a short one product by product.
    const bool shares_batch = count >= 8;
    const Method<T> method(first, first.addend != nullptr);
    parallel_for(count, shares_batch ? nanoseconds : 0, [&](int64_t begin, int64_t end) {
      for_each_run(s.batch, begin, end, [&](const int64_t* at, int64_t done, int64_t n) {
        Product<T> p = first;
        for (int64_t k = 0, i = begin + done; k < n; ++k, ++i) {
          p.a = first.a + at[0] + k * s.batch.inner_stride(0);
          p.b = first.b + at[1] + k * s.batch.inner_stride(1);
          p.c = first.c + i * c_stride;
          if (first.addend) p.addend = first.addend + i * s.m * s.addend_row;
          if (!shares_batch || rounds) {
            multiply_whole(p);
            continue;
          }
          s.m* s.n* s.k <= 36 ? multiply_tiny(p)
          : method.transposes ? method.loop(transposed(p))
                              : method.loop(p);
          if (epilogue) (*epilogue)(p.c, s.m* s.n);
        }
      });
    });
  });
}

}  // namespace reel::detail::host
