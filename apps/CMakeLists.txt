add_library(train_parts OBJECT train/arrays.cpp train/curves.cpp train/dataset.cpp train/encoding.cpp
            train/evaluation.cpp train/export.cpp train/json.cpp train/length.cpp train/main.cpp
            train/method.cpp train/model.cpp train/prediction.cpp train/pretrained.cpp train/run_folder.cpp
            train/scores.cpp train/start.cpp train/training.cpp)
reel_configure(train_parts)
reel_unity(train_parts train/main.cpp)  # which alone needs CLI11
target_link_libraries(train_parts PUBLIC reel::reel CLI11::CLI11 reel_headers::json)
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
endif()
