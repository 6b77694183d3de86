# A GPU in software, which interprets PTX, behind the functions of the CUDA runtime.
add_library(reel_ptx_device SHARED arithmetic.cpp execution.cpp memory.cpp parser.cpp runtime.cpp streams.cpp)
reel_configure(reel_ptx_device)
target_compile_options(reel_ptx_device PRIVATE -O2 -ftree-vectorize -frounding-math -ffp-contract=off -fno-sanitize=all)
target_include_directories(reel_ptx_device SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

# The CUDA module's own sources on that device. Tests load it through REEL_CUDA_MODULE.
reel_cuda_module(reel_cuda_ptx cublas.cpp cudnn.cpp nvrtc.cpp)
set_source_files_properties(cublas.cpp cudnn.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_compile_options(reel_cuda_ptx PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--no-compress>")
target_link_libraries(reel_cuda_ptx PRIVATE reel_ptx_device)
target_link_options(reel_cuda_ptx PRIVATE LINKER:-Bsymbolic LINKER:--wrap=nvrtcCreateProgram
  LINKER:--wrap=nvrtcCompileProgram LINKER:--wrap=nvrtcGetCUBINSize LINKER:--wrap=nvrtcGetCUBIN)
set_target_properties(reel_cuda_ptx PROPERTIES CUDA_ARCHITECTURES 90-virtual CUDA_RUNTIME_LIBRARY None)
set_target_properties(reel_cuda_ptx reel_ptx_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

reel_program(reel-ptx-tests checks_test.cpp counts_test.cpp)
target_include_directories(reel-ptx-tests PRIVATE ..)
target_link_libraries(reel-ptx-tests PRIVATE reel_ptx_device GTest::gtest_main ${CUDA_nvrtc_LIBRARY})
