set(REEL_GTEST_SOURCE "" CACHE PATH "A checkout of GoogleTest, to build in place of an installed one")
if(REEL_GTEST_SOURCE)
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  enable_language(C)
  add_subdirectory(${REEL_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL SYSTEM)
  target_compile_options(gtest PUBLIC $<$<BOOL:${EMSCRIPTEN}>:-fwasm-exceptions>)
else()
  reel_find(GTest libgtest-dev)
endif()

# Test code is not worth optimizing: it would take longer to compile than to run.
list(APPEND reel_usual_level -O0)
if(APPLE)
  list(APPEND reel_usual_level -fno-sanitize=undefined)  # which Zig turns on at that level
endif()
set(optimized SHELL:-O2)  # for the exceptions; CMake would drop a plain -O2 as a repeat
if(REEL_DLPACK_INCLUDE)
  include_directories(SYSTEM ${REEL_DLPACK_INCLUDE})
  add_compile_definitions(REEL_HAS_DLPACK)
endif()

# A shared reel hides its internals, so the tests that call them get an archive of the same objects.
if(BUILD_SHARED_LIBS)
  get_target_property(objects reel SOURCES)
  get_target_property(libraries reel LINK_LIBRARIES)
  add_library(reel_internals STATIC ${objects})
  add_dependencies(reel_internals reel)
  set_target_properties(reel_internals PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(reel_internals PUBLIC $<TARGET_PROPERTY:reel,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_options(reel_internals PUBLIC $<TARGET_PROPERTY:reel,INTERFACE_LINK_OPTIONS>)
  target_link_libraries(reel_internals PRIVATE ${libraries})
else()
  add_library(reel_internals ALIAS reel)
endif()
function(reel_internal_program name)
  add_executable(${name} ${ARGN})
  reel_configure(${name})
  target_link_libraries(${name} PRIVATE reel_internals)
endfunction()

reel_program(reel-conformance conformance/case.cpp conformance/main.cpp conformance/modules.cpp
             conformance/ops.cpp conformance/optimizers.cpp)
reel_unity(reel-conformance)
target_link_libraries(reel-conformance PRIVATE reel_headers::json)

file(GLOB unit_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     autograd/*.cpp data/*.cpp framework/*.cpp nn/*.cpp onnx/*.cpp ops/*.cpp optim/*.cpp)
list(APPEND unit_sources stress/memory_test.cpp stress/threads_test.cpp)
list(LENGTH reel_format_definitions format_count)
if(NOT LINUX OR format_count LESS 5)  # these look at Linux's links, its /proc and its malloc
  list(REMOVE_ITEM unit_sources framework/paths_test.cpp stress/memory_test.cpp)
endif()
reel_internal_program(reel-tests ${unit_sources})
reel_unity(reel-tests)
target_compile_definitions(reel-tests PRIVATE REEL_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
  ${reel_format_definitions}
  $<$<BOOL:${CMAKE_CROSSCOMPILING}>:REEL_EMULATED>
  $<$<BOOL:${reel_has_machine_code}>:REEL_HAS_MACHINE_CODE>
  $<$<BOOL:${REEL_BASELINE_KERNELS}>:REEL_BASELINE_KERNELS>)
if(REEL_SANITIZE)
  target_compile_definitions(reel-tests PRIVATE REEL_SANITIZED)
endif()
target_include_directories(reel-tests PRIVATE . ../framework/src ../compiler/src ../autograd/src ../onnx/src ../examples)
target_link_libraries(reel-tests PRIVATE GTest::gtest_main reel_headers::eigen)
if(EMSCRIPTEN)  # with threads, and with the files of the machine that node runs on
  target_compile_options(reel-tests PRIVATE -fexperimental-library)  # for std::jthread
  target_link_options(reel-tests PRIVATE -sPROXY_TO_PTHREAD -sNODERAWFS -sEXIT_RUNTIME -sMAXIMUM_MEMORY=4GB
                      -Wno-pthreads-mem-growth)
endif()
add_custom_target(unit_tests DEPENDS reel-tests)  # what the tests labelled unit or fuzz need

# A test runs the suites that `filter` names, with the environment that follows it.
function(reel_suite name filter)
  add_test(NAME ${name} COMMAND reel-tests --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${ARGN}" LABELS unit)
endfunction()

reel_suite(ops "*/Ops.*")
if(REEL_SANITIZE MATCHES thread)  # long suites whose tensors are too small for a second thread
  set(serial_suites :CpuGradcheck.*:RandomPrograms.*)
endif()
reel_suite(library "-*/Ops.*:Gpu*:FlatMemory.*${serial_suites}")
if(reel_has_machine_code AND NOT serial_suites)  # as on other CPUs, and where memory cannot be made executable
  reel_suite(interpreted "*Compiled*:Compile.*:Branches.*:*Checked.*:Scan.*:Random*:Fused*:Rewrites.*:Cpu/CpuRoutines.*:Cpu/CpuProducts.*-FlatMemory.*"
             REEL_MACHINE_CODE=0)
endif()
if(NOT LINUX OR format_count LESS 5)  # the other tests need Linux, and all formats
  return()
endif()
add_test(NAME flat_memory COMMAND reel-tests --gtest_filter=FlatMemory.*)

reel_internal_program(reel-allocation-tests stress/allocation_test.cpp)
target_include_directories(reel-allocation-tests PRIVATE .)
target_link_libraries(reel-allocation-tests PRIVATE GTest::gtest)
target_link_options(reel-allocation-tests PRIVATE LINKER:--wrap=_ZN4reel6detail17take_shared_blockEi
                    LINKER:--wrap=_ZN4reel6detail19return_shared_blockEPvi)
add_test(NAME allocations COMMAND reel-allocation-tests --gtest_brief=1)
set_tests_properties(allocations PROPERTIES LABELS unit)
add_dependencies(unit_tests reel-allocation-tests)
if(REEL_SANITIZE MATCHES address)  # a program that is compiled with no sanitizer
  add_executable(reel-plain-program package/blocks.cpp)
  target_compile_definitions(reel-plain-program PRIVATE LIBRARY_IS_SANITIZED)
  target_link_libraries(reel-plain-program PRIVATE reel::reel)
  add_test(NAME plain_program COMMAND reel-plain-program)
  set_tests_properties(plain_program PROPERTIES LABELS unit)
  add_dependencies(unit_tests reel-plain-program)
endif()

if(REEL_BASELINE_KERNELS)  # the kernels' tests are named after the instruction sets on offer
  add_test(NAME baseline_alone COMMAND reel-tests --gtest_list_tests --gtest_filter=Cpu/*)
  set_tests_properties(baseline_alone PROPERTIES PASS_REGULAR_EXPRESSION baseline
                       FAIL_REGULAR_EXPRESSION "sse4|avx")
endif()

file(GLOB property_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} property/*.cpp)
reel_program(reel-differential ${property_sources})
reel_unity(reel-differential)
target_include_directories(reel-differential PRIVATE .)
add_test(NAME differential COMMAND reel-differential all 0 200)

add_subdirectory(fuzz)
if(NOT REEL_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(linking)
endif()

if(reel_has_cuda)
  add_subdirectory(ptx)
  add_dependencies(unit_tests reel_cuda_ptx)
  set(REEL_PTX_CACHE ${PROJECT_BINARY_DIR}/ptx-cache CACHE PATH "Where the tests keep the output of NVRTC")
  set(on_ptx REEL_TEST_DEVICE=gpu REEL_CUDA_MODULE=$<TARGET_FILE:reel_cuda_ptx> REEL_PTX_CACHE=${REEL_PTX_CACHE})
  add_test(NAME ptx_checks_and_counts COMMAND reel-ptx-tests --gtest_brief=1)
  set_tests_properties(ptx_checks_and_counts PROPERTIES ENVIRONMENT "${on_ptx}")
  if(REEL_SANITIZE)  # which sees the module's host code alone
    reel_suite(ptx_library "Gpu*:Compile.*" ${on_ptx})
  else()
    reel_suite(ptx_ops "*/Ops.*" ${on_ptx})
    reel_suite(ptx_library "-*/Ops.*:Cpu*:LargeReductions.Sums*:FlatMemory.*:ProcessLife.*:Threads.*" ${on_ptx})
    reel_suite(ptx_no_pool "GpuKernels.*:Compile.*-*NoNewMemory*" ${on_ptx} REEL_GPU_POOL=0)
  endif()
endif()

foreach(name ${reel_examples})
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
foreach(mode eager compiled checked realtime source)
  add_test(NAME bench_${mode} COMMAND reel-bench --peer reel-${mode} --seconds 0)
endforeach()
add_test(NAME bench_bf16 COMMAND reel-bench --peer reel-bf16 --seconds 0 --workload cnn transformer resnet18)

# With NumPy, safetensors and pytest: scripts/test makes such a Python.
set(REEL_TEST_PYTHON "" CACHE FILEPATH "The Python for the tests of programs and file formats")
reel_program(reel-convert programs/convert.cpp)
function(reel_pytest name file)
  if(REEL_TEST_PYTHON)
    add_test(NAME ${name} COMMAND ${REEL_TEST_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/programs/${file})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "REEL_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};${ARGN}")
  endif()
endfunction()
reel_pytest(formats test_formats.py)
reel_program(reel-debugged programs/debugged.cpp)
target_compile_options(reel-debugged PRIVATE -O0 -g)
reel_pytest(gdb test_gdb.py REEL_BUILD_DIR=${PROJECT_BINARY_DIR})
reel_program(reel-run-onnx programs/run_onnx.cpp)
reel_pytest(onnx_import test_onnx_import.py)
reel_program(reel-events programs/events.cpp)
reel_pytest(tensorboard test_tensorboard.py)
reel_pytest(reel_train_tables test_tables.py)
reel_pytest(onnx_graphs test_onnx_graphs.py)
reel_pytest(reel_train_onnx test_train_onnx.py)
reel_pytest(onnx_export test_onnx_export.py)
reel_pytest(limits test_limits.py)
reel_pytest(images test_images.py)
reel_pytest(reel_train test_train.py)
reel_pytest(reel_train_predict test_predict.py)
find_program(REEL_QEMU_X86 qemu-x86_64)
if(REEL_QEMU_X86 AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT REEL_SANITIZE AND NOT REEL_BASELINE_KERNELS)
  reel_pytest(instruction_sets test_instruction_sets.py)
endif()

if(REEL_TEST_PYTHON)
  execute_process(COMMAND ${REEL_TEST_PYTHON} -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_DIR
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(Python_EXECUTABLE ${REEL_TEST_PYTHON})
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 2.12 REQUIRED)
  foreach(source programs/probe.cpp ../examples/numpy_extension.cpp)
    get_filename_component(name ${source} NAME_WE)
    pybind11_add_module(${name} NO_EXTRAS ${source})
    reel_configure(${name})
    target_link_libraries(${name} PRIVATE reel::reel)
  endforeach()
  reel_pytest(numpy test_numpy.py PYTHONPATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  if(REEL_DLPACK_INCLUDE)
    reel_pytest(dlpack test_dlpack.py PYTHONPATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  endif()
endif()

if(TARGET reel::mpi)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  reel_program(reel-mpi-tests mpi/ranks_test.cpp)
  target_include_directories(reel-mpi-tests PRIVATE .)
  target_link_libraries(reel-mpi-tests PRIVATE reel::mpi GTest::gtest MPI::MPI_CXX)
  reel_pytest(ranks test_ranks.py)
  if(reel_has_cuda)
    reel_pytest(ptx_ranks test_ranks.py::test_the_library[2] ${on_ptx})
  endif()
endif()

reel_program(reel-save-headers ports/save_headers.cpp)  # for scripts/check-port
reel_program(reel-published published/outputs.cpp)  # for scripts/check-all
target_include_directories(reel-published PRIVATE ../examples)

add_subdirectory(manual)

# Outside test sets, where they lie beside the checkout.
get_filename_component(shared ${PROJECT_SOURCE_DIR}/../shared ABSOLUTE)
set(programs ${PROJECT_SOURCE_DIR}/examples/small_network.cpp)
if(EXISTS ${shared}/acceptance)
  foreach(name armijo branches captures compile derivatives faults fitting minimize models reductions
               scalars specs training transforms defaults loops solvers constrained science source
               realtime precision applications reports)
    list(APPEND programs ${shared}/acceptance/${name}.cpp)
  endforeach()
  set(cases ${shared}/conformance ${shared}/more-ops ${shared}/signal-ops)
  add_test(NAME conformance COMMAND reel-conformance ${cases})
  foreach(mode compiled batched forward)
    add_test(NAME conformance_${mode} COMMAND reel-conformance --${mode} ${cases})
  endforeach()
  reel_program(reel-onnx-acceptance ${shared}/acceptance/onnx.cpp)
  target_compile_options(reel-onnx-acceptance PRIVATE -w)
  # One of its checks has a limit on processor time, which unoptimized code comes near.
  reel_program(reel-stress-acceptance ${shared}/acceptance/stress.cpp)
  target_compile_options(reel-stress-acceptance PRIVATE -w ${optimized})
  if(NOT REEL_SANITIZE)
    add_test(NAME stress COMMAND reel-stress-acceptance)
  endif()
  add_test(NAME onnx_models COMMAND reel-onnx-acceptance ${shared}/onnx)
  reel_program(reel-onnx-source programs/onnx_source.cpp)
  target_include_directories(reel-onnx-source PRIVATE .)
  add_test(NAME onnx_source COMMAND reel-onnx-source ${shared}/onnx)
  if(REEL_TEST_PYTHON)
    set_property(TEST onnx_import APPEND PROPERTY ENVIRONMENT REEL_NODE_TESTS=${shared}/onnx/node-tests.txt)
  endif()
  add_test(NAME problems COMMAND reel-problems ${shared}/problems --no-training)
  reel_pytest(tables outside_tables.py REEL_TABLES=${shared}/tables)
  reel_pytest(misread outside_misread.py REEL_TABLES=${shared}/tables)
  reel_pytest(larger_tables outside_tables.py REEL_TABLES=${shared}/tables/larger REEL_SEEDS=1)
  if(REEL_TEST_PYTHON)
    add_test(NAME reel_train_defaults COMMAND bash ${shared}/acceptance/reel_train.sh $<TARGET_FILE:reel-train>)
    set_tests_properties(reel_train_defaults PROPERTIES ENVIRONMENT PYTHON=${REEL_TEST_PYTHON})
  endif()
  reel_pytest(samples outside_samples.py REEL_SAMPLES=${shared}/files)
  if(reel_has_cuda)
    add_test(NAME ptx_conformance COMMAND reel-conformance ${cases})
    # NVRTC takes 30 ms a program. scripts/check-all runs each case in every precision and layout.
    add_test(NAME ptx_conformance_compiled COMMAND reel-conformance --compiled --in-turn ${cases})
    set_tests_properties(ptx_conformance ptx_conformance_compiled PROPERTIES ENVIRONMENT "${on_ptx};REEL_GPU_POOL=0")
    set_tests_properties(ptx_conformance_compiled PROPERTIES COST 1000)  # the longest starts first
  endif()
endif()

add_test(NAME package_installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/run installed
         ${PROJECT_BINARY_DIR} ${programs})
set_tests_properties(package_installed PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
