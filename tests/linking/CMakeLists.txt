# reel inside other people's builds: their flags, their libraries and their plug-ins. Each program
# is linked to the static library and to the shared one, whichever of them this build makes.

if(BUILD_SHARED_LIBS)
  add_library(reel_shared ALIAS reel)
else()
  get_target_property(objects reel SOURCES)
  add_library(reel_shared SHARED ${objects})
  add_dependencies(reel_shared reel)
  get_target_property(libraries reel LINK_LIBRARIES)
  target_link_libraries(reel_shared PRIVATE ${libraries})
  target_link_options(reel_shared PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(reel_shared PROPERTIES LINKER_LANGUAGE CXX
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()
set(static reel_internals)
set(shared reel_shared)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Compiles `name`.cpp with these options, as the objects linking_`name`.
function(linking_objects name)
  add_library(linking_${name} OBJECT ${name}.cpp)
  reel_configure(linking_${name})
  target_compile_options(linking_${name} PRIVATE -fPIC ${ARGN})
  target_include_directories(linking_${name} PRIVATE $<TARGET_PROPERTY:reel,INTERFACE_INCLUDE_DIRECTORIES>)
endfunction()

# Tests the program `name`, with these libraries before reel on its link line.
function(linking_program name kind)
  add_executable(linking_${name}_${kind} $<TARGET_OBJECTS:linking_${name}>)
  target_link_libraries(linking_${name}_${kind} PRIVATE ${ARGN} ${${kind}})
  add_test(NAME linking_${name}_${kind} COMMAND linking_${name}_${kind})
endfunction()

linking_objects(own_libraries -march=native)
target_link_libraries(linking_own_libraries PRIVATE reel_headers::eigen)
if(reel_has_machine_code)
  target_compile_definitions(linking_own_libraries PRIVATE ASMJIT_STATIC)
  target_include_directories(linking_own_libraries SYSTEM PRIVATE ${REEL_ASMJIT_INCLUDE})
  set(asmjit ${REEL_ASMJIT_LIBRARY})
endif()
linking_objects(engine_flags -fno-rtti -fvisibility=hidden -fvisibility-inlines-hidden)
linking_objects(one_reel)
linking_objects(users_library)
linking_objects(plugin -fvisibility=hidden)
linking_objects(host)
add_executable(linking_host_program $<TARGET_OBJECTS:linking_host>)
target_link_libraries(linking_host_program PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

foreach(kind static shared)
  linking_program(own_libraries ${kind} ${asmjit})
  linking_program(engine_flags ${kind})

  add_library(linking_users_library_${kind} SHARED $<TARGET_OBJECTS:linking_users_library>)
  target_link_libraries(linking_users_library_${kind} PRIVATE ${${kind}})
  linking_program(one_reel ${kind} linking_users_library_${kind})

  add_library(linking_plugin_${kind} MODULE $<TARGET_OBJECTS:linking_plugin>)
  target_link_libraries(linking_plugin_${kind} PRIVATE ${${kind}})
  target_link_options(linking_plugin_${kind} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/plugin.map)
  add_test(NAME linking_plugin_${kind} COMMAND linking_host_program $<TARGET_FILE:linking_plugin_${kind}>)
endforeach()

add_test(NAME linking_symbols COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/symbols $<TARGET_FILE:${static}>
         $<TARGET_FILE:${shared}> $<TARGET_FILE:linking_users_library_static> $<TARGET_FILE:linking_one_reel_static>
         $<BOOL:${BUILD_SHARED_LIBS}>)
