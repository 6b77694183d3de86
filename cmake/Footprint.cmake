# Puts the layers' objects into libreel. Stripped, it must stay under 8 MB, static or shared.

# Each object has its own copy of the templates that it uses, and an archive would keep them all.
set(merges_layers OFF)
if(NOT BUILD_SHARED_LIBS AND NOT REEL_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU
   AND CMAKE_SYSTEM_NAME STREQUAL Linux
   AND NOT CMAKE_INTERPROCEDURAL_OPTIMIZATION AND NOT CMAKE_CXX_FLAGS MATCHES -flto)
  set(merges_layers ON)
endif()

# Links INPUTS into one member of the archive, with one copy of each template.
function(reel_merge member)
  cmake_parse_arguments(PARSE_ARGV 1 merge "" "" "INPUTS;DEPENDS")
  set(object ${PROJECT_BINARY_DIR}/${member}$<CONFIG>.o)
  set(script ${PROJECT_SOURCE_DIR}/cmake/sections.ld)
  add_custom_command(OUTPUT ${object} DEPENDS ${script} ${merge_INPUTS} ${merge_DEPENDS}
    COMMAND ${CMAKE_LINKER} -r -T ${script} --force-group-allocation -o ${object} ${merge_INPUTS}
    COMMENT "Merging the objects of ${member}" COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(reel PRIVATE ${object})
endfunction()

if(merges_layers)
  set_target_properties(reel PROPERTIES LINKER_LANGUAGE CXX)
  # A program that touches no file then loads neither zlib nor libzip.
  set(io "/src/io/[^/]*$")
  reel_merge(files DEPENDS reel_framework reel_data reel_onnx
    INPUTS "$<FILTER:$<TARGET_OBJECTS:reel_framework>,INCLUDE,${io}>" $<TARGET_OBJECTS:reel_data>
           $<TARGET_OBJECTS:reel_onnx>)
  reel_merge(core DEPENDS reel_framework reel_autograd ${reel_asmjit_objects}
    INPUTS "$<FILTER:$<TARGET_OBJECTS:reel_framework>,EXCLUDE,${io}>" $<TARGET_OBJECTS:reel_autograd>
           ${reel_asmjit_archive})
  reel_merge(training DEPENDS reel_nn reel_optim INPUTS $<TARGET_OBJECTS:reel_nn> $<TARGET_OBJECTS:reel_optim>)
else()
  target_sources(reel PRIVATE ${reel_asmjit_objects})
  foreach(layer framework data autograd nn optim onnx)
    target_sources(reel PRIVATE $<TARGET_OBJECTS:reel_${layer}>)
  endforeach()
endif()
