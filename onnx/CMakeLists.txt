set(sources
  format/messages.cpp format/read.cpp format/skim.cpp format/write.cpp
  import/element_types.cpp import/fuse.cpp import/link.cpp import/model.cpp import/operator.cpp
  import/roles.cpp import/run.cpp
  import/operators/control.cpp import/operators/elementwise.cpp import/operators/indexing.cpp
  import/operators/layers.cpp import/operators/quantized.cpp import/operators/recurrent.cpp
  import/operators/reductions.cpp import/operators/resize.cpp import/operators/sequences.cpp
  import/operators/shapes.cpp import/operators/signals.cpp import/operators/tabular.cpp
  import/operators/windows.cpp
  export/builder.cpp export/comparison.cpp export/elementwise.cpp export/exporter.cpp export/layers.cpp export/probes.cpp
  export/pure_trace.cpp export/save.cpp export/signals.cpp export/sizes.cpp export/structure.cpp)
list(TRANSFORM sources PREPEND src/)
reel_layer(onnx USES reel_nn SOURCES ${sources})
# An export traces its function in the same way as compile does.
target_include_directories(reel_onnx PRIVATE ../autograd/src)
reel_guide_fuzzer(reel_onnx PARSER)
target_link_libraries(reel_onnx PRIVATE reel_headers::protozero)
