set(small_sources src/augment.cpp src/batches.cpp src/tensorboard.cpp
  src/csv/columns.cpp src/csv/header.cpp src/csv/labels.cpp src/csv/table.cpp
  src/table/dates.cpp src/table/encoder.cpp src/table/fit.cpp src/table/readings.cpp
  src/table/stored.cpp src/table/text_cells.cpp)
reel_layer(data USES reel_framework SOURCES ${small_sources}
  src/idx.cpp src/csv/cells.cpp src/csv/decimal_marks.cpp src/csv/records.cpp)
reel_optimize_for_size(${small_sources})
# The IDX reader shares `Source` with the readers of npy and safetensors.
target_include_directories(reel_data PRIVATE ../framework/src)
target_include_directories(reel_data SYSTEM PRIVATE ${REEL_PROTOZERO_INCLUDE})
target_link_libraries(reel_data PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)
