reel_layer(optim USES reel_autograd SOURCES
  src/adam_sls.cpp src/gradient_optimizers.cpp src/muon.cpp src/optimizer.cpp
  src/parameter_order.cpp src/schedules.cpp src/directions.cpp src/searches/armijo.cpp src/searches/hager_zhang.cpp
  src/searches/strong_wolfe.cpp
  src/fit/dense.cpp src/fit/jacobian.cpp src/fit/least_squares.cpp src/fit/sparse.cpp
  src/fit/sparse_pattern.cpp src/fit/statistics.cpp
  src/constrained/barrier.cpp src/constrained/interior_point.cpp src/constrained/kkt_system.cpp
  src/constrained/problem.cpp src/constrained/restoration.cpp src/constrained/sensitivity.cpp
  src/roots/fixed_point.cpp src/roots/newton.cpp src/roots/root_problem.cpp
  src/sparse/colouring.cpp src/sparse/derivatives.cpp src/sparse/factors.cpp
  src/minimize/box.cpp src/minimize/curvature.cpp src/minimize/driver.cpp src/minimize/implicit.cpp
  src/minimize/convergence.cpp src/minimize/line.cpp src/minimize/minimize.cpp
  src/minimize/objective.cpp src/minimize/rescaling.cpp)
target_compile_options(reel_optim PRIVATE ${reel_hot_level})
reel_guide_fuzzer(reel_optim)
target_link_libraries(reel_optim PRIVATE reel_headers::eigen)
