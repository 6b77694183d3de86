reel_layer(optim USES reel_autograd SOURCES
  src/gradient_optimizers.cpp src/optimizer.cpp src/schedules.cpp
  src/directions.cpp src/searches/armijo.cpp src/searches/hager_zhang.cpp
  src/searches/strong_wolfe.cpp
  src/minimize/box.cpp src/minimize/driver.cpp src/minimize/inspection.cpp
  src/minimize/least_squares.cpp src/minimize/line.cpp src/minimize/minimize.cpp
  src/minimize/objective.cpp)
target_link_libraries(reel_optim PRIVATE Eigen3::Eigen)
