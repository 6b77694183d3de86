cmake_minimum_required(VERSION 3.25)
project(reel VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A fast C++20 autodiff and training mini-framework")

option(REEL_BUILD_PROGRAMS "Build reel-train, reel-bench and the examples" ${PROJECT_IS_TOP_LEVEL})
option(REEL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(REEL_WERROR "Make warnings errors" OFF)
set(REEL_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO for when a toolkit is found")
set(REEL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ${PROJECT_IS_TOP_LEVEL})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(GNUInstallDirs)
include(cmake/Targets.cmake)

find_package(Threads REQUIRED)
reel_find(ZLIB zlib1g-dev)
reel_find(hwy libhwy-dev)
reel_find(Eigen3 libeigen3-dev)

add_library(reel)
add_library(reel::reel ALIAS reel)
target_compile_features(reel PUBLIC cxx_std_20)
target_include_directories(reel PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                       $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(reel PRIVATE Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})
# A program finds the CUDA module through its RUNPATH.
target_link_options(reel INTERFACE $<BUILD_INTERFACE:LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY}>)

add_subdirectory(framework)
add_subdirectory(autograd)
add_subdirectory(nn)
add_subdirectory(optim)
include(cmake/Install.cmake)

if(REEL_BUILD_PROGRAMS OR REEL_BUILD_TESTS)
  reel_find(CLI11 libcli11-dev)
  reel_find(nlohmann_json nlohmann-json3-dev)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(REEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
