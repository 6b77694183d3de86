// Many copies of raw memory in one launch.
#include "cuda/common.h"

namespace reel::detail::cuda {
namespace {

constexpr int most_copies = 120;  // which fit a kernel's parameters
using Piece = Bundle<uint32_t, 4>;

struct CopyPieces {
  GpuCopy copies[most_copies];
  int64_t starts[most_copies + 1];  // the first piece of each copy
  int count;

  __device__ void operator()(int64_t i) const {
    int k = 0;
    for (int step = 64; step > 0; step /= 2)
      k += k + step < count && starts[k + step] <= i ? step : 0;
    const int64_t offset = (i - starts[k]) * int64_t{sizeof(Piece)},
                  left = copies[k].bytes - offset;
    char* const to = static_cast<char*>(copies[k].to) + offset;
    const char* const from = static_cast<const char*>(copies[k].from) + offset;
    const auto both = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from);
    if (left >= int64_t{sizeof(Piece)} && both % sizeof(Piece) == 0) {
      *reinterpret_cast<Piece*>(to) = *reinterpret_cast<const Piece*>(from);
    } else {
      for (int byte = 0; byte < int{sizeof(Piece)} && byte < left; ++byte) to[byte] = from[byte];
    }
  }
};

}  // namespace

void copy_all(const GpuCopy* copies, size_t count) {
  for (size_t first = 0; first < count; first += most_copies) {
    CopyPieces body{};
    body.count = static_cast<int>(std::min<size_t>(count - first, most_copies));
    for (int k = 0; k < body.count; ++k) {
      body.copies[k] = copies[first + k];
      body.starts[k + 1] = body.starts[k] + ceil_div(body.copies[k].bytes, sizeof(Piece));
    }
    each_index(body.starts[body.count], body);
  }
}

}  // namespace reel::detail::cuda
