// The elementwise primitives and conversions, from the definitions that the CPU uses too.
#include <algorithm>

#include "cuda/common.h"
#include "kernels/loops.h"

namespace reel::detail::cuda {
namespace {

/// An input in device memory, or a rank-0 one from the host.
template <class T>
struct Input {
  const T* data;
  T value;
  bool repeats;

  explicit Input(const Layout& x)
      : data(x.device < 0 ? nullptr : x.as<T>()),
        value(x.device < 0 ? *x.as<T>() : T()),
        repeats(std::all_of(x.strides, x.strides + x.rank,
                            [](int64_t stride) { return stride == 0; })) {}

  [[nodiscard]] REEL_DEVICE T at(int64_t offset) const { return data ? data[offset] : value; }

  template <int N>
  [[nodiscard]] REEL_DEVICE Bundle<T, N> bundle(int64_t i) const {
    if (!repeats) return reinterpret_cast<const Bundle<T, N>*>(data)[i];
    Bundle<T, N> copies;
    for (T& item : copies.items) item = at(0);
    return copies;
  }
};

/// `F::of` on up to three inputs. Those past its arity are not read.
template <class F, int Arity, class Out, class First, class Rest>
struct Map {
  Out* out;
  Input<First> a;
  Input<Rest> b, c;

  static REEL_DEVICE Out of(First x, [[maybe_unused]] Rest y, [[maybe_unused]] Rest z) {
    if constexpr (Arity == 1) return F::of(x);
    if constexpr (Arity == 2) return F::of(x, y);
    if constexpr (Arity == 3) return F::of(x, y, z);
  }

  static constexpr int arity = Arity;
  using Result = Out;
  using Element = Rest;
};

template <class M>
struct Strided {
  M map;
  Loops<M::arity + 1> loops;

  REEL_DEVICE void operator()(int64_t i) const {
    int64_t at[M::arity + 1];
    loops.locate(i, loops.depth, at);
    map.out[at[0]] = M::of(map.a.at(at[1]), M::arity > 1 ? map.b.at(at[M::arity > 1 ? 2 : 0]) : 0,
                           M::arity > 2 ? map.c.at(at[M::arity]) : 0);
  }
};

template <class M>
constexpr int width_of = 16 / sizeof(typename M::Element);

/// One bundle an index, for operands that lie in one order.
template <class M>
struct Flat {
  M map;
  int64_t count;

  REEL_DEVICE void operator()(int64_t i) const {
    constexpr int n = width_of<M>;
    if ((i + 1) * n > count) {
      REEL_UNROLL(1)
      for (int64_t j = i * n; j < count; ++j) {
        map.out[j] = M::of(map.a.at(map.a.repeats ? 0 : j), map.b.at(map.b.repeats ? 0 : j),
                           map.c.at(map.c.repeats ? 0 : j));
      }
      return;
    }
    const auto x = map.a.template bundle<n>(i);
    const auto y = map.b.template bundle<n>(i), z = map.c.template bundle<n>(i);
    Bundle<typename M::Result, n> result;
    for (int k = 0; k < n; ++k) result.items[k] = M::of(x.items[k], y.items[k], z.items[k]);
    reinterpret_cast<decltype(result)*>(map.out)[i] = result;
  }
};

template <class F, int Arity, class Out, class First, class Rest, bool HasFlatPath>
void run_map(const Launch& launch) {
  using M = Map<F, Arity, Out, First, Rest>;
  const Layout& out = launch.out();
  const M map{out.as<Out>(), Input<First>(launch.in(0)), Input<Rest>(launch.in(Arity > 1 ? 1 : 0)),
              Input<Rest>(launch.in(Arity - 1))};
  if constexpr (HasFlatPath) {
    const auto is_flat = [&](const auto& input, int i) {
      return input.repeats ||
             (same_order(launch.in(i), out) && is_aligned<width_of<M>>(input.data));
    };
    if (out.dense && is_aligned<width_of<M>>(map.out) && is_flat(map.a, 0) &&
        is_flat(map.b, Arity > 1 ? 1 : 0) && is_flat(map.c, Arity - 1)) {
      return each_index(ceil_div(out.numel, width_of<M>), Flat<M>{map, out.numel});
    }
  }
  std::array<const Layout*, Arity + 1> operands{&out};
  std::copy_n(launch.inputs, Arity, operands.begin() + 1);
  each_index(out.numel, Strided<M>{map, loops_over<Arity + 1>(operands)});
}

template <Prim P>
void run_primitive(const Launch& launch) {
  with_type(launch.in(about(P).arity - 1).dtype, [&]<class T>(T) {
    if constexpr (takes_type<P, T>) {
      run_map<scalar_math::Function<P>, about(P).arity, ResultOf<P, T>, FirstOf<P, T>, T,
              std::is_floating_point_v<T>>(launch);
    }
  });
}

template <class To>
struct Conversion {
  template <class From>
  static REEL_DEVICE To of(From x) {
    return scalar_math::convert<To>(x);
  }
};

struct Post {
  const unsigned char* from;
  size_t bytes;
  Mailbox* mailbox;
  uint64_t ticket;

  REEL_DEVICE void operator()(const Team& team, int64_t /*i*/) const {
    const auto send = [&](int lane) {
      uint64_t word = 0;
      for (size_t k = 0, at = 8 * static_cast<size_t>(lane); k < 8 && at + k < bytes; ++k)
        word |= uint64_t{from[at + k]} << 8 * k;
      mailbox->words[lane] = word;
      publish();
      return 0;
    };
    team.fold(send, [](int a, int b) { return a + b; });  // waits for all lanes
    if (team.is_lane(0)) mailbox->ticket = ticket;
  }
};

}  // namespace

void elementwise(const Launch& launch) {
  switch (launch.prim) {
#define REEL_CASE(name, ...) \
  case Prim::name:           \
    return run_primitive<Prim::name>(launch);
    REEL_ELEMENTWISE_PRIMITIVES(REEL_CASE)
#undef REEL_CASE
    default:
      break;
  }
}

void convert(const Launch& launch) {
  const DType from = launch.in(0).dtype, to = launch.out().dtype;
  if (from == to) {
    return with_bits(to, [&]<class T>(T) { run_map<Conversion<T>, 1, T, T, T, true>(launch); });
  }
  with_type(from, [&]<class From>(From) {
    if (to == boolean) return run_map<Conversion<bool>, 1, uint8_t, From, From, false>(launch);
    with_type(to, [&]<class To>(To) { run_map<Conversion<To>, 1, To, From, From, false>(launch); });
  });
}

void post(const void* from, size_t bytes, uint64_t ticket) {
  const auto lanes = static_cast<int>(std::bit_ceil((bytes + 7) / 8));
  each_team(1, lanes,
            Post{static_cast<const unsigned char*>(from), bytes, current->faults.mailbox, ticket});
}

}  // namespace reel::detail::cuda
