"""reel for Conan 2. From the root of a checkout: conan create packaging/conan --build=missing."""

import os
import re
from pathlib import Path
from typing import Any

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy, rmdir
from conan.tools.gnu import PkgConfigDeps

HEADERS = [
    "eigen/3.4.0",
    "fast_float/3.9.0",
    "highway/1.0.3",
    "nlohmann_json/3.11.2",
    "protozero/1.7.1",
]
FORMATS = {
    "npz": ["libzip/[>=1.7 <2]"],
    "gzip": ["zlib/[>=1.2.11 <2]"],
    "images": ["libpng/[>=1.6 <2]", "libjpeg-turbo/[>=2.1 <4]"],
    "unicode": ["utf8proc/[>=2.8 <3]"],
}
LAYERS = ["framework", "compiler", "autograd", "data", "nn", "optim", "onnx", "mpi"]


class Reel(ConanFile):  # type: ignore[misc]
    name = "reel"
    description = "A fast C++20 autodiff and training mini-framework"
    package_type = "static-library"
    settings: Any = ("os", "arch", "compiler", "build_type")  # Conan puts an object here
    options = dict.fromkeys(FORMATS, (True, False))
    default_options = dict.fromkeys(FORMATS, False)

    def checkout(self) -> Path:
        return Path(self.recipe_folder).parents[1]

    def set_version(self) -> None:
        header = (self.checkout() / "framework/include/reel/version.h").read_text()
        self.version = ".".join(re.findall(r"#define REEL_VERSION_[A-Z]+ (\d+)\n", header))

    def export_sources(self) -> None:
        folders = [f"{each}/*" for each in ["cmake", "docs", "include", "packaging/gdb", *LAYERS]]
        for pattern in ["CMakeLists.txt", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", *folders]:
            copy(self, pattern, self.checkout(), self.export_sources_folder)

    def formats(self) -> list[str]:
        return [each for each in FORMATS if getattr(self.options, each)]

    def requirements(self) -> None:
        for reference in HEADERS:
            self.requires(reference, visible=False, libs=False)
        for each in self.formats():
            for reference in FORMATS[each]:
                self.requires(reference)

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        unused = [
            "CUDA",
            "MPI",
            "MACHINE_CODE",
            "LAPACK",
            "FORMATS",
            "BUILD_TESTS",
            "BUILD_PROGRAMS",
        ]
        toolchain.cache_variables.update({f"REEL_{each}": False for each in unused})
        toolchain.cache_variables.update({f"REEL_{each.upper()}": True for each in self.formats()})
        toolchain.generate()
        PkgConfigDeps(self).generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()
        for each in ("cmake", "pkgconfig"):
            rmdir(self, os.path.join(self.package_folder, "lib", each))

    def package_info(self) -> None:
        self.cpp_info.libs = ["reel"]
        self.cpp_info.set_property("cmake_target_name", "reel::reel")
        if self.settings.os == "Linux":
            self.cpp_info.system_libs = ["m", "pthread", "dl"]
