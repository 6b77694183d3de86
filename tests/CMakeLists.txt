reel_find(GTest libgtest-dev)

# Test code is not worth optimizing: it would take longer to compile than to run.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)
if(REEL_DLPACK_INCLUDE)
  include_directories(SYSTEM ${REEL_DLPACK_INCLUDE})
  add_compile_definitions(REEL_HAS_DLPACK)
endif()

reel_program(reel-conformance conformance/case.cpp conformance/main.cpp conformance/modules.cpp
             conformance/ops.cpp conformance/optimizers.cpp)
target_link_libraries(reel-conformance PRIVATE nlohmann_json::nlohmann_json)

file(GLOB unit_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     autograd/*.cpp data/*.cpp framework/*.cpp nn/*.cpp onnx/*.cpp ops/*.cpp optim/*.cpp)
reel_program(reel-tests ${unit_sources} stress/memory_test.cpp stress/threads_test.cpp)
set_source_files_properties(optim/fixtures_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            REEL_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
if(REEL_SANITIZE)
  set_property(SOURCE optim/fits_test.cpp stress/threads_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS REEL_SANITIZED)
endif()
if(CMAKE_CROSSCOMPILING)
  set_property(SOURCE stress/threads_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS REEL_EMULATED)
endif()
target_include_directories(reel-tests PRIVATE . ../framework/src ../autograd/src ../onnx/src ../examples)
target_link_libraries(reel-tests PRIVATE GTest::gtest_main Eigen3::Eigen)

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
if(reel_has_machine_code)
  set_property(SOURCE framework/machine_code_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS REEL_HAS_MACHINE_CODE)
endif()
if(reel_has_machine_code AND NOT serial_suites)  # as on other CPUs, and where memory cannot be made executable
  reel_suite(interpreted "*Compiled*:Compile.*:Branches.*:Scan.*:Random*:Fused*:Rewrites.*:Cpu/CpuRoutines.*-FlatMemory.*"
             REEL_MACHINE_CODE=0)
endif()
add_test(NAME flat_memory COMMAND reel-tests --gtest_filter=FlatMemory.*)

if(NOT BUILD_SHARED_LIBS)  # the linker can stand only between the parts of a static library
  reel_program(reel-allocation-tests stress/allocation_test.cpp)
  target_include_directories(reel-allocation-tests PRIVATE .)
  # The layers' own objects come first, since those in the archive are linked to each other already.
  target_link_libraries(reel-allocation-tests PRIVATE GTest::gtest
                        reel_framework reel_data reel_autograd reel_nn reel_optim)
  target_sources(reel-allocation-tests PRIVATE ${reel_asmjit_objects})
  set_source_files_properties(${reel_asmjit_objects} PROPERTIES GENERATED ON)
  add_dependencies(reel-allocation-tests reel)
  target_link_options(reel-allocation-tests PRIVATE LINKER:--wrap=_ZN4reel6detail17take_shared_blockEi
                      LINKER:--wrap=_ZN4reel6detail19return_shared_blockEPvi)
  add_test(NAME allocations COMMAND reel-allocation-tests --gtest_brief=1)
  set_tests_properties(allocations PROPERTIES LABELS unit)
  add_dependencies(unit_tests reel-allocation-tests)
endif()

if(REEL_SANITIZE MATCHES address)  # a program that is compiled with no sanitizer
  add_executable(reel-plain-program package/blocks.cpp)
  target_compile_definitions(reel-plain-program PRIVATE LIBRARY_IS_SANITIZED)
  target_link_libraries(reel-plain-program PRIVATE reel::reel)
  add_test(NAME plain_program COMMAND reel-plain-program)
  set_tests_properties(plain_program PROPERTIES LABELS unit)
  add_dependencies(unit_tests reel-plain-program)
endif()

if(REEL_BASELINE_KERNELS)  # the kernels' tests are named after the instruction sets on offer
  set_property(SOURCE framework/machine_test.cpp APPEND PROPERTY COMPILE_DEFINITIONS REEL_BASELINE_KERNELS)
  add_test(NAME baseline_alone COMMAND reel-tests --gtest_list_tests --gtest_filter=Cpu/*)
  set_tests_properties(baseline_alone PROPERTIES PASS_REGULAR_EXPRESSION baseline
                       FAIL_REGULAR_EXPRESSION "sse4|avx")
endif()

add_subdirectory(fuzz)

if(reel_has_cuda)
  add_subdirectory(ptx)
  add_dependencies(unit_tests reel_cuda_ptx)
  set(on_ptx REEL_TEST_DEVICE=gpu REEL_CUDA_MODULE=$<TARGET_FILE:reel_cuda_ptx>)
  add_test(NAME ptx_checks_and_counts COMMAND reel-ptx-tests --gtest_brief=1)
  set_tests_properties(ptx_checks_and_counts PROPERTIES ENVIRONMENT "${on_ptx}")
  if(REEL_SANITIZE)  # which sees the module's host code alone
    reel_suite(ptx_library "Gpu*:Compile.*" ${on_ptx})
  else()
    reel_suite(ptx_ops "*/Ops.*" ${on_ptx})
    reel_suite(ptx_library "-*/Ops.*:Cpu*:LargeReductions.Sums*:FlatMemory.*:ProcessLife.*:Threads.*" ${on_ptx})
    reel_suite(ptx_no_pool "GpuKernels.*:Compile.*-*NoNewMemory" ${on_ptx} REEL_GPU_POOL=0)
  endif()
endif()

foreach(name ${reel_examples})
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
foreach(mode eager compiled)
  add_test(NAME bench_${mode} COMMAND reel-bench --peer reel-${mode} --seconds 0)
endforeach()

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
reel_program(reel-run-onnx programs/run_onnx.cpp)
reel_pytest(onnx_import test_onnx_import.py)
reel_program(reel-events programs/events.cpp)
reel_pytest(tensorboard test_tensorboard.py)
reel_pytest(reel_train_tables test_tables.py)
reel_pytest(reel_train_onnx test_train_onnx.py)
reel_pytest(onnx_export test_onnx_export.py)
reel_pytest(limits test_limits.py)
reel_pytest(reel_train test_train.py)
reel_pytest(reel_train_predict test_predict.py)
find_program(REEL_QEMU_X86 qemu-x86_64)
if(REEL_QEMU_X86 AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT REEL_SANITIZE)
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

reel_program(reel-published published/outputs.cpp)  # for scripts/check-all
target_include_directories(reel-published PRIVATE ../examples)

add_subdirectory(manual)

# Outside test sets, where they lie beside the checkout.
get_filename_component(shared ${PROJECT_SOURCE_DIR}/../shared ABSOLUTE)
set(programs ${PROJECT_SOURCE_DIR}/examples/small_network.cpp)
if(EXISTS ${shared}/acceptance)
  foreach(name armijo branches captures compile derivatives faults fitting minimize models reductions
               scalars training transforms)
    list(APPEND programs ${shared}/acceptance/${name}.cpp)
  endforeach()
  set(cases ${shared}/conformance ${shared}/more-ops)
  add_test(NAME conformance COMMAND reel-conformance ${cases})
  foreach(mode compiled batched forward)
    add_test(NAME conformance_${mode} COMMAND reel-conformance --${mode} ${cases})
  endforeach()
  reel_program(reel-onnx-acceptance ${shared}/acceptance/onnx.cpp)
  target_compile_options(reel-onnx-acceptance PRIVATE -w)
  add_test(NAME onnx_models COMMAND reel-onnx-acceptance ${shared}/onnx)
  if(REEL_TEST_PYTHON)
    set_property(TEST onnx_import APPEND PROPERTY ENVIRONMENT REEL_NODE_TESTS=${shared}/onnx/node-tests.txt)
  endif()
  add_test(NAME problems COMMAND reel-problems ${shared}/problems --no-training)
  reel_pytest(tables outside_tables.py REEL_TABLES=${shared}/tables)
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
