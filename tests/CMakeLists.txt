# Test code is not worth optimizing: it would take longer to compile than to run.
add_compile_options(-O0)

reel_program(reel-conformance conformance/case.cpp conformance/main.cpp conformance/modules.cpp
             conformance/ops.cpp conformance/optimizers.cpp)
target_link_libraries(reel-conformance PRIVATE nlohmann_json::nlohmann_json)

if(reel_has_cuda)
  add_subdirectory(cuda_host)
endif()
