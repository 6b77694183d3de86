reel_layer(optim USES reel_autograd SOURCES
  src/adam_sls.cpp src/gradient_optimizers.cpp src/muon.cpp src/optimizer.cpp src/schedules.cpp
  src/directions.cpp src/searches/armijo.cpp src/searches/hager_zhang.cpp
  src/searches/strong_wolfe.cpp
  src/fit/dense.cpp src/fit/jacobian.cpp src/fit/least_squares.cpp src/fit/sparse.cpp
  src/fit/sparse_pattern.cpp src/fit/statistics.cpp
  src/minimize/box.cpp src/minimize/curvature.cpp src/minimize/driver.cpp src/minimize/implicit.cpp
  src/minimize/inspection.cpp src/minimize/line.cpp src/minimize/minimize.cpp
  src/minimize/objective.cpp src/minimize/rescue.cpp)
reel_optimize_for_size(src/schedules.cpp src/muon.cpp src/adam_sls.cpp src/minimize/rescue.cpp
  src/fit/statistics.cpp src/minimize/implicit.cpp src/fit/sparse_pattern.cpp
  src/fit/jacobian.cpp)
reel_optimize_without_inlining(src/directions.cpp src/gradient_optimizers.cpp src/optimizer.cpp
  src/fit/least_squares.cpp src/minimize/box.cpp src/minimize/driver.cpp src/minimize/inspection.cpp
  src/minimize/line.cpp src/minimize/minimize.cpp src/minimize/objective.cpp)
reel_optimize_without_copies(src/fit/dense.cpp src/minimize/curvature.cpp)
target_link_libraries(reel_optim PRIVATE Eigen3::Eigen)
