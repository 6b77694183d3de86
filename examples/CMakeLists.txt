# Each checks its own result, and exits with 0 if that is right.
set(reel_examples armijo curve_fit custom_op eigen_simulator gradient_check own_search pinn
                  search_picture small_network)
if(REEL_DLPACK_INCLUDE)
  list(APPEND reel_examples dlpack_exchange)
endif()
set(reel_examples ${reel_examples} PARENT_SCOPE)
foreach(name ${reel_examples} char_transformer)
  reel_program(example_${name} ${name}.cpp)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

target_link_libraries(example_eigen_simulator PRIVATE Eigen3::Eigen)
if(REEL_DLPACK_INCLUDE)
  target_include_directories(example_dlpack_exchange SYSTEM PRIVATE ${REEL_DLPACK_INCLUDE})
endif()

add_library(train_parts OBJECT train/curves.cpp train/dataset.cpp train/json.cpp train/main.cpp
            train/method.cpp train/model.cpp train/prediction.cpp train/run_folder.cpp
            train/training.cpp)
reel_configure(train_parts)
target_link_libraries(train_parts PUBLIC reel::reel CLI11::CLI11 nlohmann_json::nlohmann_json)
# Its time is spent in the library, and its JSON code is slow to optimize.
target_compile_options(train_parts PRIVATE -Og)

reel_program(reel-train train/hand_over.cpp)
target_link_libraries(reel-train PRIVATE train_parts)
reel_install(TARGETS reel-train)

if(TARGET reel::mpi)
  reel_program(reel-train-mpi train/ranks.cpp)
  target_link_libraries(reel-train-mpi PRIVATE train_parts reel::mpi)
  add_dependencies(reel-train reel-train-mpi)
  reel_install(TARGETS reel-train-mpi COMPONENT mpi)

  reel_program(data_parallel data_parallel.cpp)
  target_link_libraries(data_parallel PRIVATE reel::mpi)
endif()
