// Sums, broadcasts and shards of tensors. Elements travel through the host.
#include "tensors.h"

#include <reel/detail/foreign.h>
#include <reel/internal/checks.h>
#include <reel/mpi.h>
#include <reel/ops.h>

#include <bit>

#include "world.h"

namespace reel {
namespace detail {
namespace {

/// The same values in contiguous host memory that nothing else shares.
Tensor writable(const char* op, Tensor x) {
  if (layout_of(op, x).device < 0 && x.is_contiguous()) {
    x = x.detach();
    if (owns_alone(x)) return x;
  }
  Tensor copy = uninitialized(op, x.shape(), x.dtype());
  read_bytes(op, x, layout_of(copy).data);
  return copy;
}

/// Runs `work`, and then meets the other ranks with the signature that it returns.
void together(const char* op, const std::function<uint64_t()>& work) {
  uint64_t signature = 0;
  std::exception_ptr failure;
  try {
    signature = work();
  } catch (...) {
    failure = std::current_exception();
  }
  meet(op, signature, failure);
}

}  // namespace

Tensor sum_over_ranks(const char* op, const std::function<Tensor()>& make) {
  Tensor total;
  together(op, [&] {
    total = writable(op, make());
    if (size_of(total.dtype()) == 1) total = total.to(i64);  // as `sum` does
    auto signature = static_cast<uint64_t>(total.dtype());
    for (const int64_t size : total.shape())
      signature = (std::rotl(signature, 5) + static_cast<uint64_t>(size) + 1) * 0x9E3779B97F4A7C15;
    return signature;
  });
  sum_in_place(layout_of(total));
  return total;
}

}  // namespace detail

namespace mpi {

using namespace detail;

Tensor all_sum(const Tensor& x) {
  const Tensor total = sum_over_ranks("mpi::all_sum", [&] { return x; });
  return total.to(x.device());
}

Tensor broadcast(const Tensor& x) {
  const char* op = "mpi::broadcast";
  Tensor result;
  Layout layout{};
  together(op, [&] {
    if (rank() == 0) layout = layout_of(result = writable(op, x));
    return 1;
  });
  copy_from_rank(0, &layout, sizeof layout);
  together(op, [&] {
    if (rank() != 0)
      result =
          uninitialized(op, std::vector(layout.sizes, layout.sizes + layout.rank), layout.dtype);
    return 2;
  });
  copy_from_rank(0, layout_of(result).data,
                 layout.numel * static_cast<int64_t>(size_of(layout.dtype)));
  return result;
}

StateDict broadcast(const StateDict& state) {
  StateDict result;
  auto entry = state.begin();
  for (auto left = broadcast(scalar(std::ssize(state))).item<int64_t>(); left > 0; --left) {
    const auto [name, value] = rank() == 0 ? *entry++ : StateDict::value_type();
    const std::string key = broadcast(name);
    result[key] = broadcast(value);
  }
  return result;
}

void broadcast_state(const std::vector<Variable>& variables) {
  meet("mpi::broadcast_state", variables.size());
  for (const Variable& variable : variables) variable.assign(broadcast(variable.value()));
}

Tensor shard(const Tensor& rows) {
  require_rank("mpi::shard", "the tensor", rows, 1, max_rank);
  const int64_t each = rows.size(0) / size(), rest = rows.size(0) % size(), own = rank();
  return narrow(rows, 0, own * each + std::min(own, rest), each + (own < rest));
}

data::Batch shard(const data::Batch& batch) { return {shard(batch.x), shard(batch.y)}; }

data::LazyRange<data::Batch> batches(const Tensor& x, const Tensor& y, data::BatchOptions options) {
  const char* op = "mpi::batches";
  together(op, [&] {
    require_rank(op, "each tensor", x, 1, max_rank);
    return static_cast<uint64_t>(x.size(0));
  });
  if (options.shuffle && !options.seed) set_rng_state(broadcast(rng_state()));
  const auto whole = data::batches(x, y, options);
  return {whole.size(), [whole](size_t at) { return shard(whole[at]); }};
}

}  // namespace mpi
}  // namespace reel
