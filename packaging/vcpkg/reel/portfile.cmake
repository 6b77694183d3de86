# An overlay port, which builds the checkout that it lies in:
#   vcpkg install reel --overlay-ports=packaging/vcpkg
get_filename_component(SOURCE_PATH "${CURRENT_PORT_DIR}/../../.." ABSOLUTE)
vcpkg_check_linkage(ONLY_STATIC_LIBRARY)

vcpkg_check_features(OUT_FEATURE_OPTIONS formats FEATURES
  encodings REEL_ENCODINGS gzip REEL_GZIP images REEL_IMAGES npz REEL_NPZ unicode REEL_UNICODE)
if(NOT FEATURES STREQUAL "core")
  vcpkg_find_acquire_program(PKGCONFIG)
  list(APPEND formats "-DPKG_CONFIG_EXECUTABLE=${PKGCONFIG}")
endif()

vcpkg_cmake_configure(SOURCE_PATH "${SOURCE_PATH}" OPTIONS ${formats}
  -DREEL_BUILD_PROGRAMS=OFF -DREEL_BUILD_TESTS=OFF -DREEL_CUDA=OFF -DREEL_LAPACK=OFF
  -DREEL_MACHINE_CODE=OFF -DREEL_MPI=OFF)
vcpkg_cmake_install()
vcpkg_cmake_config_fixup(CONFIG_PATH lib/cmake/reel)
vcpkg_fixup_pkgconfig()
file(REMOVE_RECURSE "${CURRENT_PACKAGES_DIR}/debug/include" "${CURRENT_PACKAGES_DIR}/debug/share")
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/cmake/dependencies.txt")
