#include <reel/internal/building_blocks.h>
#include <reel/internal/cell.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/internal/system.h>
#include <reel/ops.h>

#include <cmath>
#include <random>

#include "core/lifetime.h"

namespace reel {
namespace detail {

namespace {

/// This thread's generator, and what forks have done to it.
struct Generator {
  Cell* state = nullptr;
  uint64_t forks = 0;    // since it was last seeded
  uint64_t lineage = 0;  // not 0 in a forked child whose key is yet to be changed
};
constinit thread_local Generator thread_generator;

/// A step of SplitMix64.
uint64_t scrambled(uint64_t x) {
  x += 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

void make_generator() {
  [[maybe_unused]] static const bool has_hooks = [] {
    system::at_fork([] { ++thread_generator.forks; }, nullptr,
                    [] {
                      Generator& own = thread_generator;
                      own.lineage = scrambled(own.lineage + std::exchange(own.forks, 0)) | 1;
                    });
    return true;
  }();
  std::random_device entropy;
  thread_generator = {
      new Cell(tensor({static_cast<int64_t>(uint64_t{entropy()} << 32 | entropy()), int64_t{0}}),
               Cell::Role::generator)};
  // It outlives thread-local and static objects, so that their destructors may still draw.
  at_thread_end([] { delete std::exchange(thread_generator.state, nullptr); });
}

/// Gives a forked child a key of its own. Workers then differ, and a seeded run still repeats.
void branch_off_parent() {
  const Unobserved unobserved;
  const Scoped lasting(modes.transaction, nullptr);
  const Cell& state = *thread_generator.state;
  std::vector<int64_t> words = state.read().to_vector<int64_t>();
  words[0] =
      static_cast<int64_t>(scrambled(static_cast<uint64_t>(words[0]) ^ thread_generator.lineage));
  state.write(tensor(words));
  thread_generator.lineage = 0;
}

}  // namespace

const Cell& generator() {
  if (!thread_generator.state) make_generator();
  if (thread_generator.lineage != 0) branch_off_parent();
  return *thread_generator.state;
}

namespace {

Tensor draw(const char* op, const RandomAttrs& attrs) {
  count_of(op, attrs.blank.shape);
  if (attrs.kind != RandomAttrs::Kind::integer && !is_floating(attrs.blank.dtype)) {
    fail(op, "needs f32 or f64, got ", attrs.blank.dtype, "; randint draws integers");
  }
  const Tensor& state = generator().read();
  Tensor draws = apply(Prim::random, attrs, state);
  const int64_t one_draw[] = {0, 1};
  generator().write(state + from_host(one_draw, 2, i64, {2}));
  return draws;
}

}  // namespace
}  // namespace detail

using namespace detail;

void manual_seed(uint64_t seed) {
  generator().write(tensor({static_cast<int64_t>(seed), int64_t{0}}));
  thread_generator.forks = 0;
}

Tensor rng_state() { return generator().read(); }

void set_rng_state(const Tensor& state) {
  require_shape("set_rng_state", "the state", state, {2});
  if (state.dtype() != i64) fail("set_rng_state", "the state must be i64, got ", state.dtype());
  generator().write(state.to(cpu));
}

Tensor rand(const Shape& shape, DType dtype, Device device) {
  return draw("rand", {{shape, dtype, device}, RandomAttrs::Kind::uniform, 0, 0});
}

Tensor randn(const Shape& shape, DType dtype, Device device) {
  return draw("randn", {{shape, dtype, device}, RandomAttrs::Kind::normal, 0, 0});
}

Tensor rand_like(const Tensor& like) { return rand(like.shape(), like.dtype(), like.device()); }
Tensor randn_like(const Tensor& like) { return randn(like.shape(), like.dtype(), like.device()); }

Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype, Device device) {
  if (low >= high) fail("randint", "needs low < high, got ", low, " and ", high);
  // A bool or a float would merge neighbouring integers beyond these.
  const int64_t exact = int64_t{1} << (dtype == f32 ? 24 : 53);
  for (const int64_t end : {low, high - 1}) {
    as_tensor("randint", end, dtype);
    if (dtype == boolean ? end < 0 || end > 1
                         : is_floating(dtype) && (end < -exact || end > exact)) {
      fail("randint", dtype, " does not hold each integer from ", low, " to ", high - 1,
           "; draw i64 and convert with to()");
    }
  }
  const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  return draw("randint", {{shape, i64, device}, RandomAttrs::Kind::integer, low, span}).to(dtype);
}

Tensor randperm(int64_t n, Device device) {
  const Tensor keys = draw("randperm", {{{n}, i64, device}, RandomAttrs::Kind::integer, 0, 0});
  return apply(Prim::argsort, SortAttrs{false}, keys);
}

Tensor multinomial(const Tensor& weights, int64_t samples, bool replacement) {
  const char* op = "multinomial";
  require_rank(op, "the weights", weights, 1, 2);
  if (samples < 0) fail(op, "needs at least 0 samples, got ", samples);
  const Tensor w = weights.detach().to(f64);
  require_all({op, "the weights must be finite and at least 0"}, isfinite(w) & (w >= 0));
  const int64_t needed = replacement ? 1 : samples;
  if (needed > w.size(-1)) {
    fail(op, "needs at least ", needed, " positive weights in each row, got shape ", w.shape());
  }
  require_all({op, replacement ? "needs a positive weight in each row"
                               : "needs as many positive weights in each row as there are samples"},
              sum(w > 0, -1) >= needed);
  if (!replacement) {
    // An exponential race: Efraimidis and Spirakis, "Weighted random sampling with a reservoir".
    const Tensor keys = where(w > 0, log(w) - log(-log1p(-rand_like(w))), -HUGE_VAL);
    return topk(keys, samples).indices;
  }
  const Tensor totals = cumsum(w / amax(w, -1, {.keepdim = true}), -1);
  Shape shape = w.shape();
  shape.set(-1, samples);
  return apply(Prim::searchsorted, SearchAttrs{true}, totals / narrow(totals, -1, -1, 1),
               rand(shape, f64, w.device()));
}

}  // namespace reel
