reel_layer(nn USES reel_autograd SOURCES
  src/distributions/families.cpp src/distributions/policies.cpp src/distributions/samplers.cpp
  src/functional/activations.cpp src/functional/attention.cpp src/functional/convolution.cpp
  src/functional/ctc.cpp src/functional/grid_sample.cpp src/functional/linear.cpp
  src/functional/losses.cpp src/functional/norms.cpp src/functional/resampling.cpp src/attention.cpp
  src/init.cpp src/layers.cpp src/module.cpp src/recurrent.cpp src/stateless.cpp src/summary.cpp
  src/transformer.cpp)
reel_guide_fuzzer(reel_nn)
