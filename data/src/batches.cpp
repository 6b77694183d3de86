#include <reel/data/batches.h>
#include <reel/internal/checks.h>
#include <reel/internal/transaction.h>
#include <reel/ops.h>

namespace reel::data {
namespace {

using namespace detail;

/// Which positions of an epoch's order belong to each batch.
class Cuts {
 public:
  Cuts(const char* op, int64_t rows, const BatchOptions& options)
      : op_(op), rows_(rows), options_(options) {
    if (rows < 0 || options.size < 1 || options.skip < 0) {
      fail(op, "needs rows >= 0, size >= 1 and skip >= 0, got ", rows, ", ", options.size, " and ",
           options.skip);
    }
  }

  [[nodiscard]] size_t count() const {
    const bool has_rest = !options_.drop_last && rows_ % options_.size != 0;
    return static_cast<size_t>(
        std::max<int64_t>(rows_ / options_.size + has_rest - options_.skip, 0));
  }

  [[nodiscard]] Tensor part(const Tensor& all, size_t batch) const {
    if (batch >= count()) fail(op_, "batch ", batch, " is out of range for ", count(), " batches");
    const int64_t start = (static_cast<int64_t>(batch) + options_.skip) * options_.size;
    return narrow(all, 0, start, std::min(options_.size, rows_ - start));
  }

  [[nodiscard]] Tensor order(Device device) const {
    if (!options_.shuffle) return arange(rows_, i64, device);
    if (!options_.seed) return randperm(rows_, device);
    const Transaction dropped;  // so that the caller's generator stays as it is
    manual_seed(*options_.seed);
    return randperm(rows_, device);
  }

 private:
  const char* op_;
  int64_t rows_;
  BatchOptions options_;
};

}  // namespace

LazyRange<Batch> batches(const Tensor& x, const Tensor& y, BatchOptions options) {
  const char* op = "batches";
  for (const Tensor* each : {&x, &y}) require_rank(op, "each tensor", *each, 1, max_rank);
  if (x.size(0) != y.size(0))
    fail(op, "the numbers of rows differ: ", x.shape(), " and ", y.shape());
  const Cuts cuts(op, x.size(0), options);
  const Tensor order = options.shuffle ? cuts.order(x.device()) : Tensor();
  return {cuts.count(), [=](size_t batch) {
            if (!order.defined()) return Batch{cuts.part(x, batch), cuts.part(y, batch)};
            const Tensor rows = cuts.part(order, batch);
            return Batch{index_select(x, 0, rows), index_select(y, 0, rows.to(y.device()))};
          }};
}

LazyRange<Tensor> batch_indices(int64_t rows, BatchOptions options) {
  const Cuts cuts("batch_indices", rows, options);
  return {cuts.count(),
          [cuts, order = cuts.order(cpu)](size_t batch) { return cuts.part(order, batch); }};
}

}  // namespace reel::data
