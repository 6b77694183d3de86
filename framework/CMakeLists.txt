# These two parts come first, since they take the longest to compile. Highway includes each of its
# sources once for each instruction set, so those cannot be joined.
reel_objects(simd APART
  src/cpu/simd/dispatch.cpp src/cpu/simd/elementwise.cpp src/cpu/simd/fourier.cpp src/cpu/simd/fused.cpp
  src/cpu/simd/images.cpp src/cpu/simd/products.cpp src/cpu/simd/reductions.cpp
  src/cpu/simd/sampling.cpp src/cpu/simd/sequences.cpp src/cpu/simd/vector_products.cpp src/cpu/simd/winograd.cpp)
reel_objects(kernels SOURCES
  src/cpu/attention.cpp src/cpu/bf16.cpp src/cpu/channel_norm.cpp src/cpu/conditioning.cpp
  src/cpu/conv.cpp src/cpu/direct_conv.cpp src/cpu/elementwise.cpp
  src/cpu/factorizations.cpp src/cpu/indexing.cpp src/cpu/kernels.cpp src/cpu/matmul.cpp
  src/cpu/lapack.cpp src/cpu/max_pool.cpp src/cpu/panels.cpp src/cpu/recurrent.cpp src/cpu/reduce.cpp
  src/cpu/sorting.cpp src/cpu/winograd.cpp)

# The allocator is apart, so that the test of failing allocations can stand between it and its users.
reel_layer(framework APART src/core/blocks.cpp SOURCES
  src/core/apply.cpp src/core/array.cpp src/core/cell.cpp
  src/core/cell_sharing.cpp src/core/checks.cpp src/core/counters.cpp src/core/cpu_quota.cpp
  src/core/evaluate.cpp src/core/fail.cpp src/core/foreign.cpp src/core/gpu.cpp
  src/core/lifetime.cpp src/core/outputs.cpp src/core/pending.cpp src/core/print.cpp
  src/core/profiler.cpp src/core/scratch.cpp src/core/tensor.cpp
  src/core/thread_pool.cpp src/core/transaction.cpp
  src/cpu/decompositions.cpp
  src/ops/copies.cpp src/ops/decompositions.cpp src/ops/einsum.cpp src/ops/elementwise.cpp
  src/ops/factories.cpp src/ops/fourier.cpp src/ops/indexing.cpp src/ops/linalg.cpp src/ops/promotion.cpp
  src/ops/random.cpp src/ops/reductions.cpp src/ops/stft.cpp src/ops/subscripts.cpp
  src/ops/vectors.cpp src/ops/views.cpp)
reel_objects(io SOURCES
  src/io/files.cpp src/io/npy.cpp src/io/${reel_unless_NPZ}npz.cpp src/io/replacement.cpp
  src/io/safetensors.cpp src/io/safetensors_header.cpp src/io/source.cpp src/io/state_dict.cpp)

set(posix_sources posix.cpp posix_descriptor.cpp posix_replacement.cpp)
if(LINUX)
  set(system_sources linux.cpp thread_end_key.cpp ${posix_sources})
elseif(APPLE)
  set(system_sources macos.cpp no_modules.cpp thread_end_object.cpp ${posix_sources})
elseif(EMSCRIPTEN)
  set(system_sources emscripten.cpp no_modules.cpp thread_end_key.cpp ${posix_sources})
elseif(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(system_sources windows.cpp windows_files.cpp no_modules.cpp thread_end_key.cpp)
elseif(WIN32)
  set(system_sources windows.cpp windows_files.cpp no_modules.cpp thread_end_object.cpp)
else()
  message(FATAL_ERROR "reel has no file in framework/src/system for ${CMAKE_SYSTEM_NAME}")
endif()
list(TRANSFORM system_sources PREPEND src/system/)
reel_objects(system SOURCES ${system_sources})
if(MINGW)
  reel_objects(mingw_math SOURCES src/system/mingw_math.cpp)
  target_compile_options(reel_mingw_math PRIVATE -fno-builtin)
endif()

foreach(part reel_simd reel_kernels reel_framework reel_io)
  target_compile_options(${part} PRIVATE ${reel_kernel_flags})
endforeach()
foreach(part reel_simd reel_kernels reel_framework)
  target_compile_options(${part} PRIVATE ${reel_hot_level})
endforeach()
# A short loop that happens to cross a cache line takes up to twice as long.
if(NOT MSVC AND NOT EMSCRIPTEN)
  target_compile_options(reel_simd PRIVATE -falign-loops=32)
endif()
reel_guide_fuzzer(reel_kernels)  # but not the SIMD kernels, which are all loops
reel_guide_fuzzer(reel_framework)
reel_guide_fuzzer(reel_io PARSER)

# Highway is used through its headers alone; cpu/simd/dispatch.cpp says why.
# The bit after HWY_NEON is that of NEON without AES, which early versions have no name for.
target_link_libraries(reel_simd PRIVATE reel_headers::highway)
set(wasm_target 0)
if(EXISTS ${REEL_HIGHWAY_INCLUDE}/hwy/abort.h)  # from version 1.2 on, by when that target has f64
  set(wasm_target HWY_WASM)
endif()
target_compile_definitions(reel_simd PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|(HWY_NEON*2)|${wasm_target}|HWY_EMU128|HWY_SCALAR))"
  $<$<BOOL:${REEL_BASELINE_KERNELS}>:HWY_COMPILE_ONLY_STATIC>)
# Only a LAPACK that starts no threads will do, since reel promises the same bits for any count.
find_library(REEL_LAPACK libopenblas.so.0 NO_DEFAULT_PATH
             PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-serial
             DOC "A shared LAPACK with 32-bit integers and no threads, for large decompositions; or OFF")
target_compile_definitions(reel_system PRIVATE "REEL_LAPACK=\"$<$<BOOL:${REEL_LAPACK}>:${REEL_LAPACK}>\"")
target_link_libraries(reel_framework PRIVATE reel_headers::eigen)
target_link_libraries(reel_io PRIVATE ${reel_format_libraries} reel_headers::json)

if(reel_has_cuda)
  reel_cuda_objects(src/cuda/attention.cu src/cuda/channel_norm.cu src/cuda/conv.cu src/cuda/copies.cu
    src/cuda/recurrent.cu src/cuda/elementwise.cu src/cuda/fourier.cu
    src/cuda/indexing.cu src/cuda/matmul.cu src/cuda/pooling.cu src/cuda/reduce.cu src/cuda/rows.cu src/cuda/sorting.cu
    src/cuda/context.cpp src/cuda/cublas.cpp src/cuda/cudnn.cpp src/cuda/module.cpp src/cuda/programs.cpp)
  reel_cuda_module(reel_cuda)
  target_link_libraries(reel_cuda PRIVATE CUDA::cudart_static CUDA::cublas CUDA::cublasLt CUDA::cufft)
  reel_install(TARGETS reel_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)
endif()
