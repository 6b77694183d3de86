# Each checks its own result, and exits with 0 if that is right.
set(reel_examples armijo curve_fit custom_op gradient_check own_search pinn search_picture small_network)
set(reel_examples ${reel_examples} PARENT_SCOPE)
foreach(name ${reel_examples} char_transformer)
  reel_program(example_${name} ${name}.cpp)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

reel_program(reel-train train/curves.cpp train/dataset.cpp train/main.cpp train/method.cpp
             train/model.cpp train/prediction.cpp train/run_folder.cpp train/training.cpp)
target_link_libraries(reel-train PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# Its time is spent in the library, and its JSON code is slow to optimize.
target_compile_options(reel-train PRIVATE -Og)
install(TARGETS reel-train)
