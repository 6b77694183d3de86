reel_layer(data USES reel_framework SOURCES
  src/augment.cpp src/batches.cpp src/${reel_unless_GZIP}gzip.cpp src/idx.cpp src/tensorboard.cpp
  src/images/${reel_unless_IMAGES}decode.cpp src/images/images.cpp
  src/text/amounts.cpp src/text/cells.cpp src/text/census.cpp src/text/columns.cpp
  src/text/dates.cpp src/text/gaps.cpp src/text/header.cpp src/text/ids.cpp src/text/labels.cpp
  src/text/numbers.cpp src/text/other_lines.cpp src/text/read_csv.cpp src/text/records.cpp
  src/text/text_cells.cpp src/text/${reel_unless_UNICODE}unicode.cpp
  src/text/${reel_unless_ENCODINGS}encodings.cpp
  src/encoder/categories.cpp src/encoder/encoder.cpp src/encoder/fit.cpp src/encoder/stored.cpp)
reel_guide_fuzzer(reel_data PARSER)
target_link_libraries(reel_data PRIVATE ${reel_format_libraries} reel_headers::fast_float
                      reel_headers::json reel_headers::protozero)
