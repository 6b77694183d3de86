# Cross-compiles for macOS on Arm with Zig, which must be on the PATH. libc++ prints floats from 13.3 on.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER zig cc -target aarch64-macos.13.3)
set(CMAKE_CXX_COMPILER zig c++ -target aarch64-macos.13.3)
set(CMAKE_CXX_ARCHIVE_CREATE "zig ar qc <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_APPEND "zig ar q <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "zig ranlib <TARGET>")
set(CMAKE_INSTALL_NAME_TOOL true)
