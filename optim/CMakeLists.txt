reel_layer(optim USES reel_autograd SOURCES
  src/gradient_optimizers.cpp src/optimizer.cpp src/schedules.cpp)
