// Small parts that several kernels use.
#pragma once

#include "cuda/grid.h"
#include "cuda/kernels.h"
#include "cuda/offsets.h"
#include "kernels/scalar_functions.h"

namespace reel::detail::cuda {

/// `each_index` as an argument, for the kernels that all devices share.
struct EachIndex {
  template <class Body>
  void operator()(int64_t count, const Body& body) const {
    each_index(count, body);
  }
};

/// One place along a row, as the formulas that all devices share want it.
struct Position {
  int64_t i;

  template <class T>
  [[nodiscard]] __device__ T load(const T* row) const {
    return row[i];
  }
  template <class T>
  __device__ void store(T* row, T value) const {
    row[i] = value;
  }
  template <class T>
  [[nodiscard]] __device__ T if_before(int64_t end, T value, T rest) const {
    return i < end ? value : rest;
  }
};

/// Neighbouring elements that move in instructions of up to 16 bytes.
template <class T, int N>
struct alignas(std::min<size_t>(sizeof(T) * N, 16)) Bundle {
  T items[N];
};

template <int N, class T>
bool is_aligned(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % alignof(Bundle<T, N>) == 0;
}

__device__ inline void report(const Faults& faults, const char* op, int64_t index, int64_t bound,
                              const char* cause = nullptr) {
  if (atomicCAS(faults.claimed, 0, 1) != 0) return;
  faults.mailbox->bad_index = index;
  faults.mailbox->bad_bound = bound;
  faults.mailbox->bad_cause = cause;
  faults.mailbox->bad_op = op;
  __threadfence_system();
}

}  // namespace reel::detail::cuda
