# The agreed check values are built in, so that the program runs from any folder or machine.
file(READ peers/checks.json checks)
file(READ peers/jobs/checks.json job_checks)
file(READ peers/science/checks.json science_checks)
file(READ native/checks.json native_checks)
file(READ checks.json own_checks)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS peers/checks.json peers/jobs/checks.json
             peers/science/checks.json native/checks.json checks.json)
file(CONFIGURE OUTPUT generated/checks.h CONTENT
     "#pragma once\nnamespace bench {\ninline constexpr const char* checks = R\"([@checks@, @job_checks@, @science_checks@, @native_checks@, @own_checks@])\";\n}\n" @ONLY)

reel_program(reel-bench inference.cpp jobs.cpp main.cpp science.cpp solvers.cpp standalone.cpp workloads.cpp)
reel_unity(reel-bench main.cpp)
target_include_directories(reel-bench PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(reel-bench SYSTEM PRIVATE native)
target_link_libraries(reel-bench PRIVATE CLI11::CLI11 reel_headers::json)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)  # it only parses and prints

reel_program(reel-bandwidth bandwidth.cpp)
reel_program(reel-growth growth.cpp)
reel_program(reel-memory memory.cpp)
reel_program(reel-onnx-bench onnx.cpp)

reel_program(reel-sweep ops/sweep.cpp)
target_link_libraries(reel-sweep PRIVATE reel_headers::json)
target_compile_options(reel-sweep PRIVATE -O1)

reel_program(reel-problems problems/formula.cpp problems/main.cpp)
target_link_libraries(reel-problems PRIVATE CLI11::CLI11 reel_headers::json)
target_compile_options(reel-problems PRIVATE -O0)
