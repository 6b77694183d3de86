"""Runs clang-tidy on each C++ file of a build. Passes are remembered beside ccache's own files."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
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
    "-Werror",
)
# Skips the templates that a file does not use, which are most of the system's headers. That can
# make a name look unused, so a plain run has the last word on a file that fails.
QUICK = ("-fdelayed-template-parsing", "-Wno-delayed-template-parsing-in-cxx20")


def output_of(*command: str, cwd: str | None = None) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=cwd).stdout


def sources_of(file: str) -> list[str]:
    """The files that a unity source includes, or else the file itself."""
    if Path(file).parent.name != "Unity":
        return [file]
    return re.findall(r'#include "(.*)"', Path(file).read_text())


def passes_together(sources: list[str], flags: list[str], folder: str) -> bool:
    """Checks the sources as one text, so that their headers are parsed once.

    That text takes the place of the first source. Some checks would skip files that are included.
    """
    with tempfile.TemporaryDirectory() as work:
        joined, overlay = Path(work, "joined"), Path(work, "overlay.json")
        joined.write_text("".join(Path(source).read_text() for source in sources))
        root = {"type": "file", "name": sources[0], "external-contents": str(joined)}
        overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": [root]}))
        command = [TIDY, "--quiet", f"--vfsoverlay={overlay}", sources[0], "--", *flags, *QUICK]
        return subprocess.run(command, capture_output=True, cwd=folder).returncode == 0


def passes_alone(source: str, flags: list[str], folder: str) -> bool:
    command = [TIDY, "--quiet", source, "--", *flags]
    run = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if run.returncode != 0:
        print(run.stdout or run.stderr, flush=True)
    return run.returncode == 0


def check(unit: dict[str, str], settings: bytes, passes: Path) -> bool:
    compiler, *words = shlex.split(unit["command"])
    flags = [word for word in words[: words.index("-o")] if not word.startswith(GCC_ONLY)]
    folder = unit["directory"]
    # With comments, which may silence a check, and with no line markers, which hold paths.
    text = output_of(compiler, *flags, "-E", "-C", "-P", "-dD", unit["file"], cwd=folder)
    stamp = passes / hashlib.sha256(settings + text.replace(os.getcwdb(), b"")).hexdigest()
    if not stamp.exists():
        sources = sources_of(unit["file"])
        if not passes_together(sources, flags, folder):
            results = [passes_alone(source, flags, folder) for source in sources]
            if not all(results):
                return False
    stamp.touch()
    return True


def main() -> int:
    commands = json.loads(Path(sys.argv[1], "compile_commands.json").read_text())
    commands = [each for each in commands if Path(each["file"]).is_relative_to(Path.cwd())]
    units = {each["file"]: each for each in commands if "nvcc" not in each["command"]}
    for kernels in {each["file"] for each in commands} - units.keys():
        module = str(Path(kernels).with_name("module.cpp"))
        host = next(unit for unit in units.values() if module in sources_of(unit["file"]))
        command = host["command"].replace(" -o ", f" -x c++ -include {KERNEL_PRELUDE} -o ")
        units[kernels] = {**host, "file": kernels, "command": command}
    settings = output_of(TIDY, "--version") + b"".join(
        Path(name).read_bytes() for name in (".clang-tidy", "tests/.clang-tidy")
    )
    passes = Path(output_of("ccache", "--get-config", "cache_dir").decode().strip(), "reel-tidy")
    passes.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, settings, passes), units.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
