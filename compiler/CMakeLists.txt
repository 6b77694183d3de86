set(machine_sources absent.cpp)
if(reel_has_machine_code)
  set(machine_sources accesses.cpp allocator.cpp encode.cpp install.cpp products.cpp translate.cpp)
endif()
list(TRANSFORM machine_sources PREPEND src/codegen/machine/)

reel_layer(compiler USES reel_framework SOURCES
  src/graph/graft.cpp src/graph/graph.cpp src/graph/interpret.cpp
  src/plan/bands.cpp src/plan/cuts.cpp
  src/plan/fuse.cpp src/plan/lasting_weights.cpp src/plan/launches.cpp
  src/plan/lower.cpp src/plan/memory.cpp
  src/plan/nest.cpp src/plan/outer_products.cpp src/plan/plan.cpp src/plan/preparation.cpp
  src/plan/segments.cpp
  src/plan/simplify.cpp src/plan/updates.cpp src/plan/verify.cpp
  src/codegen/block_routine.cpp src/codegen/chain_routine.cpp src/codegen/epilogues.cpp
  src/codegen/fold.cpp src/codegen/gpu_bodies.cpp src/codegen/gpu_source.cpp
  src/codegen/interpreter.cpp
  src/codegen/small_products.cpp src/codegen/tiled_chain.cpp
  src/run/band_runner.cpp
  src/run/evaluate_scan.cpp src/run/frame.cpp src/run/gpu_graph.cpp src/run/packed_weights.cpp
  src/run/program.cpp src/run/realtime_runner.cpp src/run/scan_runner.cpp src/run/tasks.cpp
  src/source/functions.cpp src/source/header.cpp src/source/kernels.cpp src/source/library.cpp
  src/source/products.cpp src/source/routines.cpp src/source/steps.cpp
  ${machine_sources})
# The compiler drives the framework's kernels and allocator, and so sees its private headers.
target_include_directories(reel_compiler PRIVATE ../framework/src)
target_compile_options(reel_compiler PRIVATE ${reel_kernel_flags})
reel_guide_fuzzer(reel_compiler)
if(reel_has_machine_code)
  target_include_directories(reel_compiler SYSTEM PRIVATE ${REEL_ASMJIT_INCLUDE})
  target_compile_definitions(reel_compiler PRIVATE ASMJIT_STATIC)
endif()

# Generated CUDA kernels include the one definition of the elementwise functions, as text. So does a
# header from save_source, with the parts of the library in source/text that it needs.
foreach(source ../framework/src/kernels/functions.inc ../framework/src/kernels/special.inc
               src/source/text/basics.c.in src/source/text/fourier.c.in src/source/text/images.c.in
               src/source/text/matrices.c.in
               src/source/text/products.c.in src/source/text/rows.c.in src/source/text/sequences.c.in)
  get_filename_component(name ${source} NAME_WE)
  file(READ ${source} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(CONFIGURE OUTPUT generated/${name}_text.inc CONTENT "R\"text(@text@)text\"\n" @ONLY)
endforeach()
target_include_directories(reel_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
