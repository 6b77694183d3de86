# Looks for asmjit, and sets reel_has_machine_code.
set(reel_has_machine_code OFF)
if(NOT REEL_MACHINE_CODE OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$" OR EMSCRIPTEN)
  return()
endif()

set(REEL_ASMJIT_SOURCE "" CACHE PATH "A checkout of asmjit from December 2022, to build in place of an installed one")
if(REEL_ASMJIT_SOURCE)
  set(REEL_ASMJIT_INCLUDE ${REEL_ASMJIT_SOURCE}/src)
  file(GLOB sources ${REEL_ASMJIT_INCLUDE}/asmjit/core/*.cpp ${REEL_ASMJIT_INCLUDE}/asmjit/x86/*.cpp)
  add_library(reel_asmjit OBJECT ${sources})
  reel_hide_symbols(reel_asmjit)
  target_compile_definitions(reel_asmjit PRIVATE asmjit=reel_asmjit ASMJIT_STATIC ASMJIT_NO_FOREIGN)
  target_sources(reel PRIVATE $<TARGET_OBJECTS:reel_asmjit>)
  set(reel_has_machine_code ON)
  return()
elseif(NOT LINUX)
  if(NOT REEL_MACHINE_CODE STREQUAL AUTO)
    message(FATAL_ERROR "REEL_MACHINE_CODE is ON, which on this system needs REEL_ASMJIT_SOURCE")
  endif()
  return()
endif()

find_path(REEL_ASMJIT_INCLUDE asmjit/x86.h)
find_library(REEL_ASMJIT_LIBRARY libasmjit.a)
if(NOT REEL_ASMJIT_INCLUDE OR NOT REEL_ASMJIT_LIBRARY)
  if(NOT REEL_MACHINE_CODE STREQUAL AUTO)
    reel_require(asmjit libasmjit-dev)
  endif()
  message(STATUS "reel: with no asmjit (libasmjit-dev), small compiled programs will be interpreted")
  return()
endif()

# Its objects go into libreel, so that a program needs no further library. Their symbols move to the
# namespace reel_asmjit, so that a program may have an asmjit of its own. Debian's build also reaches
# stderr in a way that no shared object may, so it gets the copy in codegen/machine/install.cpp.
# Its static variables become weak, since a unique symbol would keep a plug-in from being unloaded.
set(folder ${PROJECT_BINARY_DIR}/asmjit)
execute_process(COMMAND ${CMAKE_NM} ${REEL_ASMJIT_LIBRARY} OUTPUT_VARIABLE symbols
                ERROR_QUIET COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "_Z[A-Za-z0-9_]*6asmjit[A-Za-z0-9_]*" symbols "${symbols}")
list(REMOVE_DUPLICATES symbols)
set(renamings "stderr reel_asmjit_stderr\n")
foreach(symbol ${symbols})
  string(REPLACE 6asmjit 11reel_asmjit renamed ${symbol})
  string(APPEND renamings "${symbol} ${renamed}\n")
endforeach()
file(CONFIGURE OUTPUT ${folder}/renamings.txt CONTENT "${renamings}")

execute_process(COMMAND ${CMAKE_AR} t ${REEL_ASMJIT_LIBRARY} OUTPUT_VARIABLE objects
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" objects "${objects}")
list(TRANSFORM objects PREPEND ${folder}/)
add_custom_command(OUTPUT ${objects} DEPENDS ${REEL_ASMJIT_LIBRARY} ${folder}/renamings.txt
  COMMAND ${CMAKE_OBJCOPY} --redefine-syms=renamings.txt --wildcard --weaken-symbol=_ZZN*asmjit*
          ${REEL_ASMJIT_LIBRARY} renamed.a
  COMMAND ${CMAKE_AR} x renamed.a
  WORKING_DIRECTORY ${folder} COMMENT "Taking the objects of asmjit" VERBATIM)
target_sources(reel PRIVATE ${objects})
set(reel_has_machine_code ON)
