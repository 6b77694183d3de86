"""Runs clang-tidy on each C++ file of a build. Passes are remembered beside ccache's own files."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
KERNEL_PRELUDE = Path("tests/ptx/lint_prelude.h").resolve()
GCC_ONLY = (
    "-Wshadow=local",
    "-Wno-restrict",
    "-mmemset-strategy",
    "-mtls-dialect",
    "-fno-gnu-unique",
    "-fno-reorder-blocks-and-partition",
    "-fno-merge-constants",
    "-fno-ipa-cp-clone",
    "-fno-split-",
    "-fno-version-loops-for-strides",
    "-fno-loop-unroll-and-jam",
    "-fno-predictive-commoning",
    "-falign-jumps",
    "--param",
    "-Werror",
)
# Skips the templates that a file does not use, which are most of the system's headers. That can
# make a name look unused, so a plain run has the last word on a file that fails.
QUICK = ("-fdelayed-template-parsing", "-Wno-delayed-template-parsing-in-cxx20")


def output_of(*command: str, cwd: str | None = None) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=cwd).stdout


def check(unit: dict[str, str], settings: bytes, passes: Path) -> bool:
    compiler, *words = shlex.split(unit["command"])
    flags = [word for word in words[: words.index("-o")] if not word.startswith(GCC_ONLY)]
    # With comments, which may silence a check, and with no line markers, which hold paths.
    source = output_of(
        compiler, *flags, "-E", "-C", "-P", "-dD", unit["file"], cwd=unit["directory"]
    )
    stamp = passes / hashlib.sha256(settings + source.replace(os.getcwdb(), b"")).hexdigest()
    if stamp.exists():
        return True
    command = [TIDY, "--quiet", unit["file"], "--", *flags]
    for extra in (QUICK, ()):
        run = subprocess.run(
            [*command, *extra], capture_output=True, text=True, cwd=unit["directory"]
        )
        if run.returncode == 0:
            stamp.touch()
            return True
    print(run.stdout or run.stderr, flush=True)
    return False


def main() -> int:
    commands = json.loads(Path(sys.argv[1], "compile_commands.json").read_text())
    commands = [each for each in commands if Path(each["file"]).is_relative_to(Path.cwd())]
    units = {each["file"]: each for each in commands if "nvcc" not in each["command"]}
    for kernels in {each["file"] for each in commands} - units.keys():
        host = units[str(Path(kernels).with_name("module.cpp"))]
        command = host["command"].replace(" -o ", f" -x c++ -include {KERNEL_PRELUDE} -o ")
        units[kernels] = {**host, "file": kernels, "command": command}
    settings = output_of(TIDY, "--version") + b"".join(
        Path(name).read_bytes() for name in (".clang-tidy", "tests/.clang-tidy")
    )
    passes = Path(output_of("ccache", "--get-config", "cache_dir").decode().strip(), "reel-tidy")
    passes.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, settings, passes), units.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
