// cuFFT's transforms of packed rows, as plain sums that refuse what cuFFT refuses.
#include <cufft.h>

#include <complex>
#include <map>
#include <numbers>

#include "execution.h"
#include "memory.h"
#include "streams.h"

namespace {

using namespace ptx;
using Number = std::complex<double>;

struct Plan {
  bool allocates = true;
  cufftType type{};
  int64_t size = 0, rows = 0;
  cudaStream_t stream = nullptr;
  void* work = nullptr;
};
constexpr size_t work_bytes = 64;

std::map<cufftHandle, Plan>& plans() {
  static std::map<cufftHandle, Plan> all;
  return all;
}

std::vector<Number> summed(const std::vector<Number>& x, int direction) {
  const size_t n = x.size();
  std::vector<Number> roots(n), y(n);
  for (size_t k = 0; k < n; ++k)
    roots[k] = std::polar(
        1.0, direction * 2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
  for (size_t k = 0; k < n; ++k) {
    for (size_t j = 0; j < n; ++j) y[k] += x[j] * roots[j * k % n];
  }
  return y;
}

/// Rows of real numbers have one part, and those of complex numbers two.
template <class T>
cufftResult run(cufftHandle handle, cufftType type, const void* from, int64_t from_parts, void* to,
                int64_t to_parts, int direction) {
  const auto found = plans().find(handle);
  if (found == plans().end() || found->second.type != type) return CUFFT_INVALID_PLAN;
  const Plan plan = found->second;
  if (!plan.allocates && !plan.work) return CUFFT_NO_WORKSPACE;
  const cudaError_t status = enqueue(plan.stream, [=] {
    ++counts().library_calls;
    const int64_t n = plan.size, half = n / 2 + 1;
    const int64_t taken = to_parts == 1 ? half : n, given = from_parts == 1 ? half : n;
    if (plan.work) memory().reach(plan.work, work_bytes, Use::write);
    const T* in = reinterpret_cast<T*>(
        memory().reach(from, plan.rows * taken * from_parts * sizeof(T), Use::read));
    T* out = reinterpret_cast<T*>(
        memory().reach(to, plan.rows * given * to_parts * sizeof(T), Use::write));
    for (int64_t row = 0; row < plan.rows; ++row) {
      std::vector<Number> x(static_cast<size_t>(n));
      for (int64_t j = 0; j < taken; ++j, in += from_parts)
        x[j] = {in[0], from_parts == 2 ? in[1] : 0};
      for (int64_t j = taken; j < n; ++j) x[j] = std::conj(x[n - j]);
      // cuFFT's result is undefined for a spectrum that no real row has.
      if (to_parts == 1 && (x[0].imag() != 0 || (n % 2 == 0 && x[n / 2].imag() != 0))) x[0] = NAN;
      const std::vector<Number> y = summed(x, direction);
      for (int64_t k = 0; k < given; ++k) {
        *out++ = static_cast<T>(y[k].real());
        if (to_parts == 2) *out++ = static_cast<T>(y[k].imag());
      }
    }
  });
  return status == cudaSuccess ? CUFFT_SUCCESS : CUFFT_EXEC_FAILED;
}

}  // namespace

cufftResult cufftCreate(cufftHandle* handle) {
  static cufftHandle last = 0;
  plans()[*handle = ++last] = {};
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle plan) {
  return plans().erase(plan) == 1 ? CUFFT_SUCCESS : CUFFT_INVALID_PLAN;
}

cufftResult cufftSetAutoAllocation(cufftHandle plan, int autoAllocate) {
  plans().at(plan).allocates = autoAllocate != 0;
  return CUFFT_SUCCESS;
}

// NOLINTBEGIN(readability-non-const-parameter): the signatures are cuFFT's
cufftResult cufftMakePlanMany64(cufftHandle plan, int rank, long long* n, long long* inembed,
                                long long /*istride*/, long long /*idist*/, long long* onembed,
                                long long /*ostride*/, long long /*odist*/, cufftType type,
                                long long batch, size_t* workSize) {
  if (rank != 1 || inembed || onembed) return CUFFT_NOT_SUPPORTED;
  if (*n < 1 || batch < 1) return CUFFT_INVALID_SIZE;
  Plan& made = plans().at(plan);
  made.type = type;
  made.size = *n;
  made.rows = batch;
  *workSize = work_bytes;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  plans().at(plan).stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle plan, void* workArea) {
  plans().at(plan).work = workArea;
  return CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle plan, cufftComplex* idata, cufftComplex* odata,
                         int direction) {
  return run<float>(plan, CUFFT_C2C, idata, 2, odata, 2, direction);
}
cufftResult cufftExecR2C(cufftHandle plan, cufftReal* idata, cufftComplex* odata) {
  return run<float>(plan, CUFFT_R2C, idata, 1, odata, 2, CUFFT_FORWARD);
}
cufftResult cufftExecC2R(cufftHandle plan, cufftComplex* idata, cufftReal* odata) {
  return run<float>(plan, CUFFT_C2R, idata, 2, odata, 1, CUFFT_INVERSE);
}
cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex* idata, cufftDoubleComplex* odata,
                         int direction) {
  return run<double>(plan, CUFFT_Z2Z, idata, 2, odata, 2, direction);
}
cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal* idata, cufftDoubleComplex* odata) {
  return run<double>(plan, CUFFT_D2Z, idata, 1, odata, 2, CUFFT_FORWARD);
}
cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex* idata, cufftDoubleReal* odata) {
  return run<double>(plan, CUFFT_Z2D, idata, 2, odata, 1, CUFFT_INVERSE);
}
// NOLINTEND(readability-non-const-parameter)
