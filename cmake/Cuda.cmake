# Looks for a CUDA toolkit with cuDNN, and sets reel_has_cuda.
set(reel_has_cuda OFF)
if(NOT REEL_CUDA OR NOT LINUX)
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
  set(CMAKE_CUDA_ARCHITECTURES 90-real 80-real 75-virtual)  # code for Hopper, Ampere and Ada, and PTX for the rest
elseif(REEL_BUILD_TESTS AND NOT CMAKE_CUDA_ARCHITECTURES MATCHES "[0-9](-virtual)?(;|$)|^all|^native")
  list(APPEND CMAKE_CUDA_ARCHITECTURES 75-virtual)  # the tests' interpreter needs PTX
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
set(reel_has_cuda ON)

# The module's own code, which is compiled once for the real module and for that of the tests.
function(reel_cuda_objects)
  add_library(reel_cuda_objects OBJECT ${ARGN})
  reel_configure(reel_cuda_objects)
  set_target_properties(reel_cuda_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  # CMake 3.25 cannot ask nvcc for C++20. Without the next two flags, a kernel that calls a host
  # function only draws a warning, and is built with that code left out. The last is NVRTC's too.
  set(flags -std=c++20 --expt-relaxed-constexpr -Werror=all-warnings --fmad=false)
  if(REEL_BUILD_TESTS)
    list(APPEND flags --no-compress)  # the interpreter reads the PTX as plain text
  endif()
  target_compile_options(reel_cuda_objects PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
  target_include_directories(reel_cuda_objects PUBLIC include src)
  target_include_directories(reel_cuda_objects SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${REEL_CUDNN_INCLUDE})
  # Not CUDA::nvrtc, which would tie the module to a driver.
  target_link_libraries(reel_cuda_objects PUBLIC ${REEL_CUDNN_LIBRARY} ${CUDA_nvrtc_LIBRARY})
endfunction()

# A module of those objects. It still needs a runtime, cuBLAS and cuFFT: the real ones, or the tests' stand-ins.
function(reel_cuda_module name)
  add_library(${name} MODULE ${ARGN})
  reel_configure(${name})
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
  target_link_libraries(${name} PRIVATE reel_cuda_objects)
endfunction()
