# Looks for asmjit, and sets reel_has_machine_code, reel_asmjit_archive and reel_asmjit_objects.
set(reel_has_machine_code OFF)
if(NOT REEL_MACHINE_CODE OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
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

# Its objects go into libreel, so that a program needs no further library. Debian's build reaches
# stderr in a way that no shared object may, so it gets the copy in program/machine/install.cpp.
set(folder ${PROJECT_BINARY_DIR}/asmjit)
execute_process(COMMAND ${CMAKE_AR} t ${REEL_ASMJIT_LIBRARY} OUTPUT_VARIABLE reel_asmjit_objects
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
string(REPLACE "\n" ";" reel_asmjit_objects "${reel_asmjit_objects}")
list(TRANSFORM reel_asmjit_objects PREPEND ${folder}/)
file(MAKE_DIRECTORY ${folder})
set(reel_asmjit_archive ${folder}/renamed.a)
add_custom_command(OUTPUT ${reel_asmjit_objects} ${reel_asmjit_archive}
  DEPENDS ${REEL_ASMJIT_LIBRARY} WORKING_DIRECTORY ${folder}
  COMMAND ${CMAKE_OBJCOPY} --redefine-sym stderr=reel_asmjit_stderr ${REEL_ASMJIT_LIBRARY} renamed.a
  COMMAND ${CMAKE_AR} x renamed.a
  COMMENT "Taking the objects of asmjit")
set(reel_has_machine_code ON)
