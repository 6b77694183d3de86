// Fourier transforms on cuFFT, which takes rows of interleaved parts. One kernel packs and scales
// the input, and one unpacks and scales the result.
#include <cufft.h>

#include <map>
#include <stdexcept>
#include <string>

#include "cuda/common.h"
#include "kernels/fourier.h"

namespace reel::detail::cuda {
namespace {

using Transform = FourierAttrs::Kind;

void check_cufft(cufftResult status) {
  if (status != CUFFT_SUCCESS)
    throw std::runtime_error("cuFFT: error " + std::to_string(static_cast<int>(status)));
}

struct FftPlan {
  cufftHandle handle = 0;
  size_t work_bytes = 0;
  bool is_in_graph = false;  // so its tables on the device must stay
};

const FftPlan& plan_for(cufftType type, long long size, long long lines) {
  using Plans = std::map<std::tuple<cufftType, long long, long long>, FftPlan>;
  constexpr size_t most_plans = 256;
  if (!current->cufft) current->cufft = std::make_shared<Plans>();
  Plans& plans = *static_cast<Plans*>(current->cufft.get());
  auto found = plans.find({type, size, lines});
  if (found == plans.end()) {
    if (plans.size() >= most_plans && !current->graph_memory) {
      check(cudaStreamSynchronize(current->stream));
      std::erase_if(plans, [](const auto& each) {
        return !each.second.is_in_graph && cufftDestroy(each.second.handle) == CUFFT_SUCCESS;
      });
    }
    FftPlan plan;
    check_cufft(cufftCreate(&plan.handle));
    try {
      check_cufft(cufftSetAutoAllocation(plan.handle, 0));
      check_cufft(cufftMakePlanMany64(plan.handle, 1, &size, nullptr, 1, 0, nullptr, 1, 0, type,
                                      lines, &plan.work_bytes));
      check_cufft(cufftSetStream(plan.handle, current->stream));
    } catch (...) {
      cufftDestroy(plan.handle);
      throw;
    }
    found = plans.emplace(std::tuple(type, size, lines), plan).first;
  }
  if (current->graph_memory) found->second.is_in_graph = true;
  return found->second;
}

/// Moves one element between a tensor's parts and cuFFT's rows.
template <class T, bool Packs>
struct MoveElement {
  Loops<3> loops;
  int64_t strides[2], length, size;
  T *real, *imag;  // the latter is null for real rows
  T* rows;
  T edge_scale, middle_scale;
  bool drops_edges;  // their imaginary parts, which cuFFT wants to be 0

  __device__ void operator()(int64_t i) const {
    const int64_t line = Loops<1>::divide(i, length), k = i - line * length;
    int64_t at[3];
    loops.locate(line, loops.depth, at);
    const bool is_edge = k == 0 || 2 * k == size;
    const T scale = is_edge ? edge_scale : middle_scale;
    const int64_t first = at[Packs ? 0 : 2] + k * strides[0];
    const int64_t second = at[Packs ? 1 : 2] + k * strides[1], place = imag ? 2 * i : i;
    if constexpr (Packs) {
      rows[place] = real[first] * scale;
      if (imag) rows[place + 1] = drops_edges && is_edge ? 0 : imag[second] * scale;
    } else {
      real[first] = rows[place] * scale;
      if (imag) imag[second] = rows[place + 1] * scale;
    }
  }
};

cufftResult execute(cufftHandle plan, Transform kind, float* in, float* out) {
  auto *from = reinterpret_cast<cufftComplex*>(in), *to = reinterpret_cast<cufftComplex*>(out);
  if (kind == Transform::from_real) return cufftExecR2C(plan, in, to);
  if (kind == Transform::to_real) return cufftExecC2R(plan, from, out);
  return cufftExecC2C(plan, from, to, kind == Transform::forward ? CUFFT_FORWARD : CUFFT_INVERSE);
}

cufftResult execute(cufftHandle plan, Transform kind, double* in, double* out) {
  auto *from = reinterpret_cast<cufftDoubleComplex*>(in),
       *to = reinterpret_cast<cufftDoubleComplex*>(out);
  if (kind == Transform::from_real) return cufftExecD2Z(plan, in, to);
  if (kind == Transform::to_real) return cufftExecZ2D(plan, from, out);
  return cufftExecZ2Z(plan, from, to, kind == Transform::forward ? CUFFT_FORWARD : CUFFT_INVERSE);
}

template <class T>
void transform_by_cufft(const Launch& launch, cufftType complex, cufftType from_real,
                        cufftType to_real) {
  const auto& attrs = launch.attrs<FourierAttrs>();
  const Layout &real = launch.in(0), &imag = launch.in(attrs.input_parts() - 1);
  const FourierLines lines(attrs, real, imag, launch.out());
  const bool reads_real = attrs.kind == Transform::from_real,
             writes_real = attrs.kind == Transform::to_real;
  const int64_t count = lines.loops.count(), taken = real.sizes[real.rank + attrs.axis],
                given = attrs.output_size();
  const FftPlan& plan = plan_for(reads_real    ? from_real
                                 : writes_real ? to_real
                                               : complex,
                                 attrs.size, count);
  const Temporary<T> in(count * taken * (reads_real ? 1 : 2)),
      out(count * given * (writes_real ? 1 : 2));
  const Temporary<char> work(static_cast<int64_t>(plan.work_bytes));
  const auto edge = static_cast<T>(attrs.edge_scale), middle = static_cast<T>(attrs.middle_scale);

  // cuFFT counts each middle element of a half spectrum twice, for its mirror image.
  each_index(count * taken, MoveElement<T, true>{lines.loops,
                                                 {lines.strides[0], lines.strides[1]},
                                                 taken,
                                                 attrs.size,
                                                 real.as<T>(),
                                                 reads_real ? nullptr : imag.as<T>(),
                                                 in.data(),
                                                 writes_real ? edge : 1,
                                                 writes_real ? middle / 2 : 1,
                                                 writes_real});
  if (work.data()) check_cufft(cufftSetWorkArea(plan.handle, work.data()));
  check_cufft(execute(plan.handle, attrs.kind, in.data(), out.data()));
  T* const y = launch.out().as<T>();
  each_index(count * given, MoveElement<T, false>{lines.loops,
                                                  {lines.strides[2], lines.strides[2]},
                                                  given,
                                                  attrs.size,
                                                  y,
                                                  writes_real ? nullptr : y + lines.part_stride,
                                                  out.data(),
                                                  writes_real ? 1 : edge,
                                                  writes_real ? 1 : middle,
                                                  false});
}

}  // namespace

void fourier(const Launch& launch) {
  if (launch.out().dtype == f32)
    return transform_by_cufft<float>(launch, CUFFT_C2C, CUFFT_R2C, CUFFT_C2R);
  transform_by_cufft<double>(launch, CUFFT_Z2Z, CUFFT_D2Z, CUFFT_Z2D);
}

}  // namespace reel::detail::cuda
