reel_layer(data USES reel_framework SOURCES
  src/augment.cpp src/batches.cpp src/idx.cpp
  src/csv/cells.cpp src/csv/decimal_marks.cpp src/csv/header.cpp src/csv/records.cpp
  src/csv/table.cpp)
reel_optimize_for_size(src/augment.cpp src/batches.cpp src/csv/header.cpp)
# The IDX reader shares `Source` with the readers of npy and safetensors.
target_include_directories(reel_data PRIVATE ../framework/src)
target_link_libraries(reel_data PRIVATE ZLIB::ZLIB)
