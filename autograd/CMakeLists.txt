reel_layer(autograd USES reel_framework SOURCES
  src/anomaly.cpp src/backward.cpp src/custom_op.cpp src/dot.cpp src/entry.cpp src/functional.cpp
  src/packing.cpp src/variable.cpp
  src/compile/cache.cpp src/compile/compiled_call.cpp src/compile/recording.cpp
  src/compile/taped_call.cpp src/compile/tracer.cpp
  src/gradcheck/checker.cpp src/gradcheck/differences.cpp src/gradcheck/gradcheck.cpp
  src/rules/elementwise.cpp src/rules/layers.cpp src/rules/linalg.cpp src/rules/structure.cpp)
