"""Runs the built programs, which are in the folder that REEL_BIN names."""

import json
import os
import subprocess
from pathlib import Path

BIN = Path(os.environ["REEL_BIN"]).resolve()


def command(program: str, *arguments: object) -> list[str]:
    return [str(BIN / program), *map(str, arguments)]


def output(program: str, *arguments: object) -> str:
    run = subprocess.run(command(program, *arguments), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def refusal(program: str, *arguments: object) -> str:
    run = subprocess.run(command(program, *arguments), capture_output=True, text=True)
    assert run.returncode > 0, run.stdout
    return run.stderr


def metrics(folder: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
