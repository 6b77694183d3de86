# The CUDA module's own sources, built for the host. Tests load it through REEL_CUDA_MODULE.
set_source_files_properties(${reel_cuda_kernels} PROPERTIES LANGUAGE CXX)
reel_cuda_module(reel_cuda_on_host ${CMAKE_CURRENT_SOURCE_DIR} cublas.cpp cudnn.cpp programs.cpp
                 runtime.cpp)
set_source_files_properties(cublas.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_compile_options(reel_cuda_on_host PRIVATE -fwrapv -fno-strict-aliasing)
target_link_options(reel_cuda_on_host PRIVATE LINKER:-Bsymbolic LINKER:--wrap=nvrtcCreateProgram)
target_compile_definitions(reel_cuda_on_host PRIVATE REEL_COMPILER="${CMAKE_CXX_COMPILER}"
                           REEL_PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/prelude.h")
set_target_properties(reel_cuda_on_host PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
