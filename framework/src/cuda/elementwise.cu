// The elementwise primitives and conversions, from the definitions that the CPU uses too.
#include <algorithm>

#include "cuda/common.h"
#include "kernels/loops.h"

namespace reel::detail::cuda {
namespace {

/// A thread takes this many elements that follow each other in the output's memory order.
constexpr int width = 4;

/// How x, which has the shape of `out` or rank 0, is read in the memory order of `out`.
Loops<1> loops_along(const Layout& out, const Layout& x) {
  const auto axes = axes_by_stride(out);
  Loops<1> loops;
  for (int i = 0; i < x.rank; ++i) loops.nest(x.sizes[axes[i]], {x.strides[axes[i]]});
  loops.close();
  return loops;
}

/// The elements of one operand.
template <class T>
struct Elements {
  enum class Reach { flat, vector, repeated, scattered };  // of a thread's elements

  Offsets offsets;
  T* data;  // null for a rank-0 input from the host
  T value;
  Reach reach;

  Elements(const Layout& x, const Layout& out) : Elements(x, loops_along(out, x)) {}

  /// Those from `first` on. Any past `last` repeat it.
  [[nodiscard]] __device__ Bundle<T, width> load(uint32_t first, uint32_t last) const {
    if (is_vector(first, last)) return *vector_at(first);
    Bundle<T, width> loaded;
    if (reach == Reach::repeated) {
      const T one = data ? *address_of(first) : value;
      for (T& item : loaded.items) item = one;
    } else {
      int32_t at[width];
      locate(first, last, at);
      for (int k = 0; k < width; ++k) loaded.items[k] = data[at[k]];
    }
    return loaded;
  }

  __device__ void store(uint32_t first, uint32_t last, const Bundle<T, width>& values) const {
    if (is_vector(first, last)) {
      *vector_at(first) = values;
    } else {
      int32_t at[width];
      locate(first, last, at);
      for (int k = 0; k < width; ++k) {
        if (first + k <= last) data[at[k]] = values.items[k];
      }
    }
  }

 private:
  Elements(const Layout& x, const Loops<1>& loops)
      : offsets(loops),
        data(x.device < 0 ? nullptr : x.as<T>()),
        value(x.device < 0 ? *x.as<T>() : T()),
        reach(reach_of(loops)) {}

  [[nodiscard]] Reach reach_of(const Loops<1>& loops) const {
    if (loops.depth > 1 && loops.inner_size() % width != 0) return Reach::scattered;
    if (loops.inner_stride(0) == 0) return Reach::repeated;
    const bool rows_are_aligned = std::all_of(loops.strides[0], loops.strides[0] + loops.depth - 1,
                                              [](int64_t stride) { return stride % width == 0; });
    if (loops.inner_stride(0) != 1 || !rows_are_aligned || !is_aligned<width>(data))
      return Reach::scattered;
    return loops.depth == 1 ? Reach::flat : Reach::vector;
  }

  [[nodiscard]] __device__ bool is_vector(uint32_t first, uint32_t last) const {
    return reach <= Reach::vector && first + width - 1 <= last;
  }

  [[nodiscard]] __device__ Bundle<T, width>* vector_at(uint32_t first) const {
    return reinterpret_cast<Bundle<T, width>*>(reach == Reach::flat ? data + first
                                                                    : address_of(first));
  }

  [[nodiscard]] __device__ T* address_of(uint32_t i) const {
    uint32_t counts[] = {i};
    int32_t at[1];
    offsets.locate(counts, at);
    return data + *at;
  }

  __device__ void locate(uint32_t first, uint32_t last, int32_t (&at)[width]) const {
    uint32_t counts[width];
    for (uint32_t k = 0; k < width; ++k) counts[k] = std::min(first + k, last);
    offsets.locate(counts, at);
  }
};

/// `F::of` on the elements of the inputs.
template <class F, class Out, class First, class Rest, int Arity>
struct Map {
  Elements<Out> out;
  Elements<First> a;
  std::array<Elements<Rest>, Arity - 1> others;
  uint32_t last;

  __device__ void operator()(int64_t i) const {
    const uint32_t first = static_cast<uint32_t>(i) * width;
    const auto x = a.load(first, last);
    [[maybe_unused]] Bundle<Rest, width> y, z;
    if constexpr (Arity > 1) y = others[0].load(first, last);
    if constexpr (Arity > 2) z = others[1].load(first, last);
    Bundle<Out, width> result;
    for (int k = 0; k < width; ++k) {
      if constexpr (Arity == 1) result.items[k] = F::of(x.items[k]);
      if constexpr (Arity == 2) result.items[k] = F::of(x.items[k], y.items[k]);
      if constexpr (Arity == 3) result.items[k] = F::of(x.items[k], y.items[k], z.items[k]);
    }
    out.store(first, last, result);
  }
};

template <class F, class Out, class First, class Rest, size_t... Others>
void run_map(const Launch& launch, std::index_sequence<Others...> /*inputs*/ = {}) {
  const std::array whole{launch.out(), launch.in(0), launch.in(Others + 1)...};
  in_parts(whole, int64_t{1} << 30, [](const auto& part) {
    const Layout& out = part[0];
    each_index(ceil_div(out.numel, width), Map<F, Out, First, Rest, sizeof...(Others) + 1>{
                                               {out, out},
                                               {part[1], out},
                                               {Elements<Rest>(part[Others + 2], out)...},
                                               static_cast<uint32_t>(out.numel - 1)});
  });
}

template <Prim P>
void run_primitive(const Launch& launch) {
  with_type(launch.in(about(P).arity - 1).dtype, [&]<class T>(T) {
    if constexpr (takes_type<P, T>) {
      run_map<scalar_math::Function<P>, ResultOf<P, T>, FirstOf<P, T>, T>(
          launch, std::make_index_sequence<about(P).arity - 1>());
    }
  });
}

template <class To>
struct Conversion {
  template <class From>
  static __device__ To of(From x) {
    return scalar_math::convert<To>(x);
  }
};

struct Post {
  const unsigned char* from;
  size_t bytes;
  Mailbox* mailbox;
  uint64_t ticket;

  __device__ void operator()(const Team& team, int64_t /*i*/) const {
    uint64_t word = 0;
    for (size_t k = 0, at = 8 * static_cast<size_t>(team.lane); k < 8 && at + k < bytes; ++k)
      word |= uint64_t{from[at + k]} << 8 * k;
    mailbox->words[team.lane] = word;
    // The barrier orders all lanes' words before the fence, and the fence those before the ticket.
    __syncwarp(team.mask());
    if (team.lane != 0) return;
    __threadfence_system();
    mailbox->ticket = ticket;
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
    return with_bits(to, [&]<class T>(T) { run_map<Conversion<T>, T, T, T>(launch); });
  }
  with_type(from, [&]<class From>(From) {
    if (to == boolean) return run_map<Conversion<bool>, uint8_t, From, From>(launch);
    with_type(to, [&]<class To>(To) { run_map<Conversion<To>, To, From, From>(launch); });
  });
}

void post(const void* from, size_t bytes, uint64_t ticket) {
  const auto lanes = static_cast<int>(std::bit_ceil((bytes + 7) / 8));
  each_team(1, lanes,
            Post{static_cast<const unsigned char*>(from), bytes, current->faults.mailbox, ticket});
}

}  // namespace reel::detail::cuda
