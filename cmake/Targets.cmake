# Helpers that give all of the project's targets the same settings, and leak none to its users.
include(CheckCXXCompilerFlag)

# Unless a dependency was found, stops with the name of the package to install.
function(reel_require name debian_package)
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "reel needs ${name}: install Debian's ${debian_package}, or run scripts/setup")
  endif()
endfunction()

macro(reel_find name debian_package)
  find_package(${name} QUIET)
  reel_require(${name} ${debian_package})
endmacro()

if(REEL_FUZZ AND NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "REEL_FUZZ needs libFuzzer: configure with -DCMAKE_CXX_COMPILER=clang++-19")
endif()

# Lets a fuzzer see the branches of these sources. Tracing comparisons pays only in parsers, and
# the SIMD kernels, which are all loops, would only be slowed.
function(reel_guide_fuzzer)
  if(REEL_FUZZ)
    list(FILTER ARGN EXCLUDE REGEX /simd/)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link -g1)
    list(FILTER ARGN EXCLUDE REGEX "/io/|/csv/|/table/|/format/|/train/(json|model)")
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
                 -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth)
  endif()
endfunction()

# The runtimes that instrumented code calls, and so whatever links such a library needs too.
set(reel_runtime_flags "")
if(REEL_SANITIZE)
  list(APPEND reel_runtime_flags -fsanitize=${REEL_SANITIZE})
endif()
if(REEL_FUZZ)
  list(APPEND reel_runtime_flags -fsanitize=fuzzer-no-link)
endif()

function(reel_configure target)
  # GCC 12 reports overlapping copies in std::string that cannot happen (its bug 105329).
  set(flags -Wall -Wextra -Wpedantic -Wshadow=local -Wno-restrict)
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
    set(flags -Wall -Wextra -Wpedantic)
  endif()
  list(APPEND flags -Wno-missing-field-initializers)  # designated initializers leave fields out
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    list(APPEND flags -O3 -DNDEBUG)  # in a project that names no build type, reel is still fast
  endif()
  if(REEL_WERROR)
    list(APPEND flags -Werror)
  endif()
  if(REEL_SANITIZE)
    list(APPEND flags -fsanitize=${REEL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  endif()
  target_link_options(${target} PRIVATE ${reel_runtime_flags})
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20)
endfunction()

# Where the compiler has them, these trim the fixed cost of an op: cheap thread-local access in
# position-independent code, no `rep stos` to clear a shape, and no vector loads of two pointers
# that have just been stored one by one. The last keeps two copies of a static reel apart, as in two
# Python extensions, which would otherwise share their inline variables and no others.
foreach(flag -mtls-dialect=gnu2 -mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign
             -fno-tree-slp-vectorize -fno-gnu-unique)
  string(MAKE_C_IDENTIFIER "REEL_HAS${flag}" is_known)
  check_cxx_compiler_flag(${flag} ${is_known})
  if(${is_known})
    list(APPEND reel_tuning_flags ${flag})
  endif()
endforeach()

function(reel_install)
  if(REEL_INSTALL)
    install(${ARGN})
  endif()
endfunction()

# A library that users link as reel::`alias`, static or shared as BUILD_SHARED_LIBS says.
function(reel_library name alias)
  add_library(${name} ${ARGN})
  add_library(reel::${alias} ALIAS ${name})
  reel_configure(${name})
  target_link_options(${name} INTERFACE ${reel_runtime_flags})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${alias} POSITION_INDEPENDENT_CODE ON
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()

# A layer sees the headers of the layers that it USES and no others, and ends up in libreel.
function(reel_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  add_library(reel_${name} OBJECT ${layer_SOURCES})
  reel_configure(reel_${name})
  reel_guide_fuzzer(${layer_SOURCES})
  set_target_properties(reel_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(reel_${name} PRIVATE -fno-semantic-interposition)
  target_compile_options(reel_${name} PRIVATE ${reel_tuning_flags})
  target_include_directories(reel_${name} PUBLIC include PRIVATE src)
  target_link_libraries(reel_${name} PUBLIC ${layer_USES})
  # Jumps to cold sections and to merged strings each cost the archive a relocation or a symbol.
  target_compile_options(reel_${name} PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-fno-reorder-blocks-and-partition;-fno-merge-constants>")
  target_include_directories(reel PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  reel_install(DIRECTORY include/ TYPE INCLUDE)
endfunction()

# Builds sources for size, which saves a third: for code that runs once for a recording or a report,
# or that only checks arguments and hands the work on.
function(reel_optimize_for_size)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
               $<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:-Os>)
endfunction()

# Builds sources for speed, but calls what they would inline, such as a tensor's destructor. That saves
# nearly as much, for code whose time goes into the ops that it calls.
function(reel_optimize_without_inlining)
  set(flags -O2 --param=max-inline-insns-single=20 --param=max-inline-insns-auto=8)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
               "$<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:${flags}>")
endfunction()

# Builds sources for speed, but without the further copies that -O3 makes of each loop and function.
function(reel_optimize_without_copies)
  set(flags --param=vect-epilogues-nomask=0 -fno-ipa-cp-clone -fno-split-loops -fno-split-paths
            -fno-version-loops-for-strides -fno-loop-unroll-and-jam -fno-predictive-commoning
            --param=max-completely-peel-times=10 -falign-functions=1 -falign-jumps=1)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
               "$<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:${flags}>")
endfunction()

# Leaves a layer's SIMD kernels with the one instruction set that the compiler's flags promise.
function(reel_keep_baseline_kernels layer)
  get_target_property(sources ${layer} SOURCES)
  get_target_property(folder ${layer} SOURCE_DIR)
  list(FILTER sources INCLUDE REGEX /simd/)
  list(TRANSFORM sources PREPEND ${folder}/)
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${layer} APPEND PROPERTY COMPILE_DEFINITIONS
               HWY_COMPILE_ONLY_STATIC)
endfunction()

function(reel_program name)
  add_executable(${name} ${ARGN})
  reel_configure(${name})
  target_link_libraries(${name} PRIVATE reel::reel)
endfunction()
