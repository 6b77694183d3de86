reel_layer(autograd USES reel_compiler SOURCES
  src/tape/anomaly.cpp src/tape/backward.cpp src/tape/compound_op.cpp
  src/tape/dot.cpp src/tape/entry.cpp src/tape/forward.cpp src/tape/hidden_zeros.cpp
  src/tape/parameter_checks.cpp src/tape/subtape.cpp src/tape/variable.cpp
  src/rules/batching.cpp src/rules/decompositions.cpp src/rules/elementwise.cpp src/rules/layers.cpp
  src/rules/fourier.cpp src/rules/image_sampling.cpp
  src/rules/linalg.cpp src/rules/sequences.cpp src/rules/structure.cpp
  src/trace/flat_call.cpp src/trace/function_tracer.cpp src/trace/routes.cpp src/trace/tracer.cpp
  src/compile/catalog.cpp src/compile/checked_call.cpp src/compile/fixed_cache.cpp
  src/compile/fixed_paths.cpp src/compile/fixed_recorder.cpp src/compile/follower.cpp
  src/compile/path.cpp src/compile/recording.cpp src/compile/script.cpp src/compile/script_cache.cpp
  src/compile/script_recorder.cpp src/compile/script_runner.cpp src/compile/taped_call.cpp
  src/nested/batched_graph.cpp src/nested/dependence.cpp src/nested/host_function.cpp
  src/nested/procedure.cpp
  src/custom/custom_op.cpp src/custom/eager_op.cpp
  src/scan/close_loop.cpp src/scan/loop.cpp src/scan/loop_dependence.cpp src/scan/odeint.cpp
  src/scan/scan.cpp src/scan/taped_loop.cpp src/scan/trace_step.cpp src/scan/while_loop.cpp
  src/standalone/all_paths.cpp src/standalone/path_tracer.cpp src/standalone/standalone.cpp
  src/implicit/implicit.cpp src/implicit/residuals.cpp
  src/vmap/batcher.cpp src/vmap/guards.cpp src/vmap/vmap.cpp
  src/derivatives/functional.cpp src/derivatives/jacobians.cpp src/derivatives/matrix_functions.cpp
  src/derivatives/packing.cpp src/derivatives/sparsity.cpp
  src/gradcheck/checker.cpp src/gradcheck/differences.cpp src/gradcheck/gradcheck.cpp)
target_compile_options(reel_autograd PRIVATE ${reel_hot_level})
reel_guide_fuzzer(reel_autograd)
