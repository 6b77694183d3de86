reel_layer(autograd USES reel_framework SOURCES
  src/anomaly.cpp src/backward.cpp src/custom_op.cpp src/dot.cpp src/entry.cpp src/flat_call.cpp
  src/forward.cpp src/functional.cpp src/jacobians.cpp src/packing.cpp src/sparsity.cpp
  src/pure_trace.cpp src/subtape.cpp src/tracer.cpp src/variable.cpp
  src/vmap.cpp src/whole_op.cpp
  src/compile/paths.cpp src/compile/recorder.cpp src/compile/recording.cpp
  src/compile/recordings.cpp src/compile/taped_call.cpp
  src/gradcheck/checker.cpp src/gradcheck/differences.cpp src/gradcheck/gradcheck.cpp
  src/rules/batched_graph.cpp src/rules/batching.cpp src/rules/elementwise.cpp src/rules/layers.cpp
  src/rules/decompositions.cpp src/rules/linalg.cpp src/rules/structure.cpp
  src/scan/close_loop.cpp src/scan/loop.cpp src/scan/marks.cpp src/scan/scan.cpp
  src/scan/trace_step.cpp)
reel_optimize_for_size(src/anomaly.cpp src/dot.cpp src/gradcheck/checker.cpp src/gradcheck/gradcheck.cpp
  src/rules/batched_graph.cpp src/scan/close_loop.cpp src/scan/marks.cpp
  src/rules/decompositions.cpp src/rules/layers.cpp src/rules/batching.cpp src/scan/trace_step.cpp
  src/scan/loop.cpp src/compile/recorder.cpp src/compile/paths.cpp src/vmap.cpp src/tracer.cpp
  src/scan/scan.cpp src/custom_op.cpp src/sparsity.cpp src/rules/linalg.cpp src/pure_trace.cpp)
reel_optimize_without_inlining(src/compile/taped_call.cpp src/functional.cpp src/jacobians.cpp
  src/rules/structure.cpp)
