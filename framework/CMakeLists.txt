set(simd_sources dispatch.cpp elementwise.cpp fused.cpp images.cpp products.cpp reductions.cpp)
list(TRANSFORM simd_sources PREPEND src/cpu/simd/)

set(machine_sources absent.cpp)
if(reel_has_machine_code)
  set(machine_sources accesses.cpp allocator.cpp encode.cpp install.cpp translate.cpp)
endif()
list(TRANSFORM machine_sources PREPEND src/program/machine/)

reel_layer(framework SOURCES
  ${simd_sources}
  src/core/apply.cpp src/core/array.cpp src/core/blocks.cpp src/core/cell.cpp src/core/checks.cpp
  src/core/counters.cpp src/core/cpu_quota.cpp src/core/evaluate.cpp src/core/fail.cpp
  src/core/foreign.cpp src/core/postponed.cpp
  src/core/gpu.cpp src/core/print.cpp src/core/profiler.cpp src/core/tensor.cpp src/core/thread_pool.cpp
  src/cpu/attention.cpp src/cpu/channel_norm.cpp src/cpu/conv.cpp src/cpu/decompositions.cpp
  src/cpu/elementwise.cpp src/cpu/factorizations.cpp src/cpu/indexing.cpp
  src/cpu/kernels.cpp src/cpu/matmul.cpp src/cpu/max_pool.cpp src/cpu/panels.cpp src/cpu/reduce.cpp
  src/cpu/sorting.cpp
  src/io/descriptor.cpp src/io/files.cpp src/io/npy.cpp src/io/npz.cpp
  src/io/replacement.cpp src/io/safetensors.cpp src/io/safetensors_header.cpp src/io/source.cpp
  src/io/state_dict.cpp
  src/core/handle_watch.cpp src/core/outputs.cpp src/graph/graft.cpp src/graph/graph.cpp
  src/graph/interpret.cpp src/graph/scan.cpp
  src/ops/copies.cpp src/ops/decompositions.cpp src/ops/einsum.cpp src/ops/elementwise.cpp src/ops/factories.cpp
  src/ops/indexing.cpp src/ops/linalg.cpp src/ops/promotion.cpp src/ops/random.cpp
  src/ops/reductions.cpp src/ops/vectors.cpp src/ops/subscripts.cpp src/ops/views.cpp
  src/program/chains.cpp src/program/fold.cpp src/program/frame.cpp src/program/fuse.cpp
  src/program/gpu_graph.cpp src/program/gpu_source.cpp
  src/program/lower.cpp src/program/memory.cpp src/program/nest.cpp
  src/program/outer_products.cpp src/program/packed_weights.cpp
  src/program/plan.cpp src/program/program.cpp
  src/program/interpreter.cpp src/program/routine.cpp src/program/scan_runner.cpp
  src/program/segments.cpp src/program/simplify.cpp src/program/tiled_chain.cpp
  ${machine_sources})
reel_optimize_for_size(${machine_sources}
  src/core/cpu_quota.cpp src/core/fail.cpp src/core/print.cpp src/core/profiler.cpp
  src/graph/graft.cpp src/io/npz.cpp src/io/safetensors.cpp src/io/safetensors_header.cpp
  src/io/state_dict.cpp src/program/chains.cpp src/program/fold.cpp src/program/fuse.cpp
  src/program/gpu_source.cpp src/program/lower.cpp src/program/memory.cpp
  src/program/outer_products.cpp src/program/plan.cpp src/program/segments.cpp
  src/program/simplify.cpp src/cpu/panels.cpp src/program/packed_weights.cpp src/program/routine.cpp
  src/graph/graph.cpp src/io/npy.cpp src/io/files.cpp src/io/replacement.cpp src/ops/decompositions.cpp
  src/ops/einsum.cpp src/ops/random.cpp src/ops/indexing.cpp src/ops/copies.cpp
  src/program/nest.cpp src/program/gpu_graph.cpp src/graph/interpret.cpp src/graph/scan.cpp)
reel_optimize_without_inlining(src/core/checks.cpp src/ops/factories.cpp src/ops/linalg.cpp
  src/ops/reductions.cpp src/ops/subscripts.cpp src/program/program.cpp)
set_property(SOURCE src/cpu/decompositions.cpp APPEND PROPERTY COMPILE_OPTIONS  # Eigen has its own vectors
             $<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:-O2>)
reel_optimize_without_copies(${simd_sources} src/cpu/decompositions.cpp src/cpu/elementwise.cpp
  src/cpu/indexing.cpp src/cpu/matmul.cpp src/cpu/reduce.cpp)

if(reel_has_machine_code)
  target_include_directories(reel_framework SYSTEM PRIVATE ${REEL_ASMJIT_INCLUDE})
  target_compile_definitions(reel_framework PRIVATE ASMJIT_STATIC)
endif()

# Generated CUDA kernels include the one definition of the elementwise functions, as text.
foreach(name functions special)
  file(READ src/kernels/${name}.inc text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/kernels/${name}.inc)
  file(CONFIGURE OUTPUT generated/${name}_text.inc CONTENT "R\"text(@text@)text\"\n" @ONLY)
endforeach()
target_include_directories(reel_framework PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Highway is used through its headers alone; cpu/simd/dispatch.cpp says why.
target_include_directories(reel_framework SYSTEM PRIVATE
  $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(reel_framework PRIVATE
  Eigen3::Eigen ZLIB::ZLIB PkgConfig::libzip nlohmann_json::nlohmann_json)
target_compile_definitions(reel_framework PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
# None of these changes a result: integers wrap, and nothing reads errno or the exception flags.
target_compile_options(reel_framework PRIVATE -fwrapv -fno-math-errno -fno-trapping-math)
# Kernels move floats as integers of the same size.
target_compile_options(reel_framework PRIVATE -fno-strict-aliasing)

if(reel_has_cuda)
  reel_cuda_module(reel_cuda)
  target_link_libraries(reel_cuda PRIVATE CUDA::cudart_static CUDA::cublas)
  reel_install(TARGETS reel_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)
endif()
