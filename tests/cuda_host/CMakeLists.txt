# The CUDA module's own sources, built for the host. Tests load it through REEL_CUDA_MODULE.
set_source_files_properties(${reel_cuda_kernels} PROPERTIES LANGUAGE CXX)
reel_cuda_module(reel_cuda_on_host ${CMAKE_CURRENT_SOURCE_DIR} cublas.cpp cudnn.cpp programs.cpp
                 runtime.cpp)
set_source_files_properties(cublas.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_compile_options(reel_cuda_on_host PRIVATE -fwrapv -fno-strict-aliasing)
target_link_options(reel_cuda_on_host PRIVATE LINKER:-Bsymbolic LINKER:--wrap=nvrtcCreateProgram)
target_compile_definitions(reel_cuda_on_host PRIVATE REEL_COMPILER="${CMAKE_CXX_COMPILER}"
                           REEL_PRELUDE="${CMAKE_CURRENT_BINARY_DIR}/prelude.h")
# Most of the time that a generated kernel takes to build would go into parsing <cmath>.
configure_file(prelude.h prelude.h COPYONLY)
add_custom_command(OUTPUT prelude.h.gch DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/prelude.h
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fPIC -fwrapv -x c++-header
          ${CMAKE_CURRENT_BINARY_DIR}/prelude.h -o prelude.h.gch)
target_sources(reel_cuda_on_host PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/prelude.h.gch)
set_target_properties(reel_cuda_on_host PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
