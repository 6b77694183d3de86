"""Runs the installed pretty-printer in gdb."""

import os
import re
import subprocess
from pathlib import Path

from programs import BIN


def test_tensors_and_shapes_are_printed(tmp_path: Path) -> None:
    program = str(BIN / "reel-debugged")
    install = ["cmake", "--install", os.environ["REEL_BUILD_DIR"], "--prefix", str(tmp_path)]
    subprocess.run([*install, "--component", "core"], check=True, capture_output=True)
    wanted = {
        "nothing": "undefined tensor",
        "flags": "bool [2] = [true, false]",
        "count": "i64 [] = 7",
        "turned": "f32 [2, 2] = [[1.5, 3], [2, 4]]",
        "backwards": "i32 [100] = [99, 98, 97, ..., 2, 1, 0]",
        "empty": "f64 [0, 3] = []",
        "loss": "f64 [], on the tape = -0.75",
        "shape": "[2, 2]",
        "weight.value()": "f64 [2], on the tape = [0.25, -1]",
    }
    commands = [f"source {tmp_path}/share/reel/reel_gdb.py", "break stop_here", "run", "up"]
    commands += [f"print {name}" for name in wanted]
    commands += ["continue", "up", "print doubled"] * 2
    arguments = [word for command in commands for word in ("-ex", command)]
    gdb = ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off", *arguments, program]
    run = subprocess.run(gdb, capture_output=True, text=True)
    inside = [
        "f32 [2, 2] = [[3, 6], [4, 8]]",
        "f32 [2, 2], which its compiled call has yet to compute",
    ]
    assert re.findall(r"^\$\d+ = (.*)", run.stdout, re.M) == [*wanted.values(), *inside], run.stderr
