// What nvcc would declare, so that clang-tidy can read the kernels as plain C++.
#pragma once

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#define __launch_bounds__(threads)

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int distance);
int atomicCAS(int* word, int expected, int value);
void __syncthreads();
void __syncwarp(unsigned lanes);
void __threadfence_system();
