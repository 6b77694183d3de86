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

# Lets a fuzzer see the branches of a target. Tracing its comparisons too pays only in a PARSER.
function(reel_guide_fuzzer target)
  if(REEL_FUZZ)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link -g1)
    if(NOT PARSER IN_LIST ARGN)
      target_compile_options(${target} PRIVATE -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth)
    endif()
  endif()
endfunction()

# Compiles a target's sources a folder at a time, so that their headers are parsed once. Private
# names must therefore differ within a folder. The sources that follow the target stay apart.
function(reel_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${REEL_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(REMOVE_ITEM sources ${ARGN} "")
  foreach(source ${sources})
    get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR}/${source} DIRECTORY)
    get_filename_component(folder ${folder} NAME)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${folder})
  endforeach()
endfunction()

# The runtimes that instrumented code calls, and so whatever links such a library needs too.
set(reel_runtime_flags "")
if(REEL_SANITIZE)
  list(APPEND reel_runtime_flags -fsanitize=${REEL_SANITIZE})
endif()
if(REEL_FUZZ)
  list(APPEND reel_runtime_flags -fsanitize=fuzzer-no-link)
endif()

# reel is built with -O2, and with -O3 only where a benchmark gains. These two take the place of
# CMake's -O3, and hold in a project that names no build type. Any other level is the user's choice.
if(MSVC)
  set(reel_usual_level "")
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(reel_usual_level -O2 -DNDEBUG)
  set(reel_hot_level -O3)
elseif(CMAKE_CXX_FLAGS_RELEASE MATCHES -O3)
  set(reel_usual_level $<$<CONFIG:Release>:-O2>)
  set(reel_hot_level $<$<CONFIG:Release>:-O3>)
endif()
# In a unit as large as a folder, GCC runs out of its budget for inlining, and then calls even
# Tensor's destructor. That would cost ops on scalars a quarter of their speed.
list(APPEND reel_hot_level $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=200>)

function(reel_configure target)
  # GCC 12 reports overlapping copies in std::string that cannot happen (its bug 105329).
  set(flags -Wall -Wextra -Wpedantic -Wshadow=local -Wno-restrict)
  if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
    set(flags -Wall -Wextra -Wpedantic)
  endif()
  list(APPEND flags -Wno-missing-field-initializers)  # designated initializers leave fields out
  list(APPEND flags ${reel_usual_level})
  if(REEL_WERROR)
    list(APPEND flags -Werror)
  endif()
  if(REEL_SANITIZE)
    list(APPEND flags -fsanitize=${REEL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  endif()
  if(MSVC)
    set(flags /W3 /permissive- /Zc:preprocessor /utf-8 /bigobj /wd4068 /wd5030)  # GCC's pragmas and attributes
  elseif(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # There GCC does not align the stack for AVX, and yet it spills with aligned moves (its bug 54412).
    list(APPEND flags -Wa,-muse-unaligned-vector-move -Wa,-mbig-obj)
  elseif(EMSCRIPTEN)
    list(APPEND flags -fwasm-exceptions -msimd128)
  endif()
  if(WIN32)
    target_compile_definitions(${target} PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN _CRT_SECURE_NO_WARNINGS)
  elseif(APPLE)
    target_compile_definitions(${target} PRIVATE _REENTRANT)  # for lgamma_r
  endif()
  target_link_options(${target} PRIVATE ${reel_runtime_flags})
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20)
endfunction()

# Where the compiler has them, these trim the fixed cost of an op: cheap thread-local access in
# position-independent code, no `rep stos` to clear a shape, and no vector loads of two pointers
# that have just been stored one by one. The last keeps two copies of a static reel apart, as in two
# Python extensions, and lets a plug-in that holds one be unloaded.
set(candidates -mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign -fno-tree-slp-vectorize)
if(LINUX)
  list(APPEND candidates -fno-semantic-interposition -mtls-dialect=gnu2 -fno-gnu-unique)
endif()
foreach(flag ${candidates})
  string(MAKE_C_IDENTIFIER "REEL_HAS${flag}" is_known)
  check_cxx_compiler_flag(${flag} ${is_known})
  if(${is_known})
    list(APPEND reel_tuning_flags ${flag})
  endif()
endforeach()

# For code that holds kernels. None of these changes a result: integers wrap, nothing reads errno or
# the exception flags, and kernels move floats as integers of the same size.
if(NOT MSVC)
  set(reel_kernel_flags -fwrapv -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
endif()

function(reel_install)
  if(REEL_INSTALL)
    install(${ARGN})
  endif()
endfunction()

# Hides all symbols but those that the headers mark. reel/detail/visibility.h says which they are.
function(reel_hide_symbols target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                        VISIBILITY_INLINES_HIDDEN ON)
  if(BUILD_SHARED_LIBS)
    target_compile_definitions(${target} PRIVATE REEL_SHARED_LIBRARY)
  endif()
endfunction()

# A library that users link as reel::`alias`, static or shared as BUILD_SHARED_LIBS says.
function(reel_library name alias)
  add_library(${name} ${ARGN})
  add_library(reel::${alias} ALIAS ${name})
  reel_configure(${name})
  target_link_options(${name} INTERFACE ${reel_runtime_flags})
  reel_hide_symbols(${name})
  set_target_properties(${name} PROPERTIES EXPORT_NAME ${alias} LINKER_LANGUAGE CXX
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(BUILD_SHARED_LIBS AND LINUX)
    set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
    target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
    set_property(TARGET ${name} PROPERTY LINK_DEPENDS ${exports})
  endif()
endfunction()

# The libraries whose code ends up in libreel. Each gets a namespace of reel's own, since a program
# may hold the same library in another version, or built with other flags. Eigen, for one, allocates
# in another way under AVX, and the linker would mix the two.
set(reel_private_namespaces asmjit=reel_asmjit Eigen=reel_eigen fast_float=reel_fast_float hwy=reel_hwy
                            nlohmann=reel_nlohmann protozero=reel_protozero)

# Objects that end up in libreel, as the target reel_`name`. It sees the headers of the layers that
# it USES and no others. Sources that are APART are compiled one by one.
function(reel_objects name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" "SOURCES;APART;USES")
  set(target reel_${name})
  add_library(${target} OBJECT ${part_SOURCES} ${part_APART})
  reel_configure(${target})
  reel_hide_symbols(${target})
  reel_unity(${target} ${part_APART})
  target_compile_options(${target} PRIVATE ${reel_tuning_flags})
  target_compile_definitions(${target} PRIVATE ${reel_private_namespaces})
  target_include_directories(${target} PUBLIC include PRIVATE src)
  target_link_libraries(${target} PUBLIC ${part_USES})
  target_sources(reel PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# As reel_objects, and its `include` folder becomes part of reel's headers. Those in
# reel/internal serve the other layers, and are not installed.
function(reel_layer name)
  reel_objects(${ARGV})
  target_include_directories(reel PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  reel_install(DIRECTORY include/ TYPE INCLUDE PATTERN internal EXCLUDE)
endfunction()

function(reel_program name)
  add_executable(${name} ${ARGN})
  reel_configure(${name})
  target_link_libraries(${name} PRIVATE reel::reel)
endfunction()
