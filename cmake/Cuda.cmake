# Looks for a CUDA toolkit with cuDNN, and sets reel_has_cuda.
set(reel_has_cuda OFF)
if(NOT REEL_CUDA)
  return()
endif()

find_package(CUDAToolkit 12.8 QUIET)
find_path(REEL_CUDNN_INCLUDE cudnn_cnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})  # new in cuDNN 9
find_library(REEL_CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDAToolkit_FOUND OR NOT REEL_CUDNN_INCLUDE OR NOT REEL_CUDNN_LIBRARY)
  if(NOT REEL_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "REEL_CUDA is ON, which needs a CUDA toolkit from 12.8 on and cuDNN 9")
  endif()
  message(STATUS "reel: no CUDA toolkit from 12.8 on with cuDNN 9 was found, so there will be no GPU support")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 90-real 75-virtual)  # Hopper's code, and PTX for other cards
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(reel_has_cuda ON)

set(reel_cuda_folder ${PROJECT_SOURCE_DIR}/framework/src/cuda)
set(reel_cuda_kernels channel_norm.cu conv.cu elementwise.cu indexing.cu matmul.cu pooling.cu reduce.cu
                      rows.cu sorting.cu)
list(TRANSFORM reel_cuda_kernels PREPEND ${reel_cuda_folder}/)

# The module but for its runtime and cuBLAS: the real ones, or the tests' stand-ins.
function(reel_cuda_module name)
  add_library(${name} MODULE ${reel_cuda_kernels} ${reel_cuda_folder}/context.cpp
              ${reel_cuda_folder}/cublas.cpp ${reel_cuda_folder}/cudnn.cpp
              ${reel_cuda_folder}/module.cpp ${reel_cuda_folder}/programs.cpp ${ARGN})
  reel_configure(${name})
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
                        INSTALL_RPATH_USE_LINK_PATH ON)
  # CMake 3.25 cannot ask nvcc for C++20. Without the next two flags, a kernel that calls a host
  # function only draws a warning, and is built with that code left out. The last is NVRTC's too.
  target_compile_options(${name} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr;-Werror=all-warnings;--fmad=false>")
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/framework/include
                             ${PROJECT_SOURCE_DIR}/framework/src)
  target_include_directories(${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${REEL_CUDNN_INCLUDE})
  target_link_libraries(${name} PRIVATE ${REEL_CUDNN_LIBRARY})
  # Not CUDA::nvrtc, which would tie the module to a driver.
  target_link_libraries(${name} PRIVATE ${CUDA_nvrtc_LIBRARY})
endfunction()
