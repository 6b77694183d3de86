# Installs reel for CMake and pkg-config, in a prefix that may be moved, and packages it.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/reel)
install(TARGETS reel EXPORT reel-targets)
install(EXPORT reel-targets NAMESPACE reel:: DESTINATION ${package_folder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md
              ${CMAKE_CURRENT_LIST_DIR}/dependencies.txt TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/packaging/gdb/reel_gdb.py DESTINATION ${CMAKE_INSTALL_DATADIR}/reel)

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/reel-config.cmake.in reel-config.cmake
                              INSTALL_DESTINATION ${package_folder}
                              PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(reel-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/reel-config.cmake ${PROJECT_BINARY_DIR}/reel-config-version.cmake
        DESTINATION ${package_folder})

# A static library needs its dependencies on every link line, and a shared one does not.
file(RELATIVE_PATH pc_includes ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(pc_flags -pthread ${reel_runtime_flags})
if(LINUX)
  list(APPEND pc_flags -ldl)
endif()
if(NOT WIN32 AND NOT EMSCRIPTEN)
  list(APPEND pc_flags "-Wl,-rpath,\${libdir}")
endif()
if(reel_links_iconv)
  list(APPEND pc_flags -liconv)
endif()
list(JOIN pc_flags " " pc_flags)
function(reel_pkg_config name component library requires dependencies)
  if(NOT BUILD_SHARED_LIBS)
    string(APPEND requires " ${dependencies}")
  endif()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/reel.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
          COMPONENT ${component})
endfunction()
reel_pkg_config(reel core reel "" "${reel_modules}")

if(TARGET reel_mpi)
  install(TARGETS reel_mpi EXPORT reel-mpi-targets COMPONENT mpi)
  install(EXPORT reel-mpi-targets NAMESPACE reel:: DESTINATION ${package_folder} COMPONENT mpi)
  reel_pkg_config(reel-mpi mpi reel_mpi reel ompi-c)
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The reel project" CACHE STRING "The packages' maintainer")
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR "")
# One .deb for each component, so that the core asks for neither MPI nor CUDA.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_CORE_PACKAGE_NAME reel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(CPACK_DEBIAN_CORE_PACKAGE_DEPENDS "libzip-dev, libutf8proc-dev, libpng-dev, libturbojpeg0-dev, zlib1g-dev, pkg-config")
set(CPACK_DEBIAN_CORE_PACKAGE_RECOMMENDS libopenblas0-serial)
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "reel (= ${PROJECT_VERSION}), libopenmpi-dev, openmpi-bin")
# A toolkit is often installed past dpkg, so these two can only be recommended.
set(CPACK_DEBIAN_CUDA_PACKAGE_SHLIBDEPS OFF)
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "reel (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_PACKAGE_RECOMMENDS
    "cuda-libraries-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR}, libcudnn9-cuda-${CUDAToolkit_VERSION_MAJOR}")
include(CPack)
