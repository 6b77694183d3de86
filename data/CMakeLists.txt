reel_layer(data USES reel_framework SOURCES
  src/augment.cpp src/batches.cpp src/idx.cpp src/tensorboard.cpp
  src/images/decode.cpp src/images/images.cpp
  src/text/amounts.cpp src/text/cells.cpp src/text/census.cpp src/text/columns.cpp
  src/text/dates.cpp src/text/gaps.cpp src/text/header.cpp src/text/ids.cpp src/text/labels.cpp
  src/text/numbers.cpp src/text/other_lines.cpp src/text/read_csv.cpp src/text/records.cpp
  src/text/text_cells.cpp src/text/unicode.cpp
  src/encoder/categories.cpp src/encoder/encoder.cpp src/encoder/fit.cpp src/encoder/stored.cpp)
reel_guide_fuzzer(reel_data PARSER)
target_include_directories(reel_data SYSTEM PRIVATE ${REEL_PROTOZERO_INCLUDE})
target_link_libraries(reel_data PRIVATE ZLIB::ZLIB PkgConfig::reel_libraries nlohmann_json::nlohmann_json)
