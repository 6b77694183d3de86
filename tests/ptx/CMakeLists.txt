# A GPU in software, which interprets PTX, behind the functions of the CUDA runtime.
add_library(reel_ptx_device SHARED arithmetic.cpp execution.cpp memory.cpp parser.cpp runtime.cpp streams.cpp)
reel_configure(reel_ptx_device)
target_compile_options(reel_ptx_device PRIVATE ${optimized} -ftree-vectorize -frounding-math -ffp-contract=off -fno-sanitize=all)
target_include_directories(reel_ptx_device SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

# The CUDA module's own objects on that device. Tests load it through REEL_CUDA_MODULE.
reel_cuda_module(reel_cuda_ptx cublas.cpp cublas_lt.cpp cudnn.cpp cufft.cpp nvrtc.cpp)
target_compile_options(reel_cuda_ptx PRIVATE ${optimized})
target_link_libraries(reel_cuda_ptx PRIVATE reel_ptx_device)
target_link_options(reel_cuda_ptx PRIVATE LINKER:-Bsymbolic LINKER:--wrap=nvrtcCreateProgram
  LINKER:--wrap=nvrtcCompileProgram LINKER:--wrap=nvrtcGetCUBINSize LINKER:--wrap=nvrtcGetCUBIN
  LINKER:--wrap=nvrtcGetPTXSize LINKER:--wrap=nvrtcGetPTX)
set_target_properties(reel_cuda_ptx PROPERTIES CUDA_RUNTIME_LIBRARY None)
set_target_properties(reel_cuda_ptx reel_ptx_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

reel_program(reel-ptx-tests checks_test.cpp counts_test.cpp graphs_test.cpp)
reel_unity(reel-ptx-tests)
target_include_directories(reel-ptx-tests PRIVATE ..)
target_link_libraries(reel-ptx-tests PRIVATE reel_ptx_device GTest::gtest_main ${CUDA_nvrtc_LIBRARY})
