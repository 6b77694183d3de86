"""Trains on the public tables in the folder that REEL_TABLES names. -s prints the scores."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from programs import output

FOLDER = Path(os.environ["REEL_TABLES"])
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def score(metric: str, got: np.ndarray, want: np.ndarray) -> float:
    if metric == "rmse":
        return float(np.sqrt(np.mean((got.astype(float) - want.astype(float)) ** 2)))
    if metric == "accuracy":
        return float(np.mean(got == want))
    return float(np.mean([np.mean(got[want == name] == name) for name in set(want)]))


@pytest.mark.parametrize("name", EXPECTED)
def test_each_seed_meets_the_floor(tmp_path: Path, name: str) -> None:
    facts, test = EXPECTED[name], FOLDER / f"{name}.test.csv"
    metric, target = facts["metric"], facts["target"]
    arguments = [
        "--data",
        FOLDER / f"{name}.train.csv",
        "--target",
        target,
        "--task",
        facts["task"],
    ]
    arguments += ["--class-weight", "balanced"] if metric == "balanced_accuracy" else []
    want = np.array(
        [row[target] for row in csv.DictReader(test.read_text("utf-8-sig").splitlines())]
    )
    scores = []
    for seed in range(int(os.environ.get("REEL_SEEDS", "3"))):
        output("reel-train", *arguments, "--seed", seed, "--out", tmp_path, "--overwrite")
        rows = csv.DictReader(output("reel-train", "predict", tmp_path, test).splitlines())
        scores.append(score(metric, np.array([row["prediction"] for row in rows]), want))
    worst = max(scores) if metric == "rmse" else min(scores)
    print(f"{name}, {metric}: mean {np.mean(scores):.4g}, worst {worst:.4g}; peer {facts['mlp']}")
    assert worst <= facts["floor"] if metric == "rmse" else worst >= facts["floor"]
