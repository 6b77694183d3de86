"""The sample files in the folder that REEL_SAMPLES names, against its expected.json."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from programs import metrics, output, refusal
from safetensors import safe_open
from safetensors.numpy import load_file

FOLDER = Path(os.environ["REEL_SAMPLES"])
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
EXPECTED = EXPECTED.get("files", EXPECTED)
DTYPES = {"f16": "f4", "bf16": "f4", "f32": "f4", "f64": "f8"}
DTYPES |= {"bool": "?", "u8": "u1", "i32": "i4", "i64": "i8"}


def check_tensor(got: np.ndarray, wanted: dict[str, Any]) -> None:
    assert (got.dtype, list(got.shape)) == (np.dtype(DTYPES[wanted["dtype"]]), wanted["shape"])
    if "values" not in wanted:
        assert hashlib.sha256(got.tobytes()).hexdigest() == wanted["sha256_of_values"]
        return
    values = [float(each) if isinstance(each, str) else each for each in wanted["values"]]
    assert list(map(repr, got.ravel())) == list(map(repr, np.array(values, got.dtype)))


def check_table(file: Path, wanted: dict[str, Any]) -> None:
    got, texts = load_file(file), safe_open(file, "np").metadata()
    assert texts["features"].splitlines() == [c for c in wanted["columns"] if c != wanted["target"]]
    assert list(got["features"].shape) == wanted["features"]["shape"]
    assert got["features"][-1].tolist() == wanted["features"]["last_row"]
    np.testing.assert_allclose(got["features"].sum(0), wanted["features"]["column_sums"], 1e-10)
    if "labels" in wanted:
        counts = zip(texts["classes"].splitlines(), np.bincount(got["targets"]), strict=True)
        assert dict(counts) == wanted["labels"]["counts"]
    else:
        assert got["targets"].sum() == wanted["targets"]["sum"]


@pytest.mark.parametrize("name", EXPECTED)
def test_sample(tmp_path: Path, name: str) -> None:
    wanted, copy = EXPECTED[name], tmp_path / "copy.safetensors"
    arguments = [FOLDER / name, copy, *([wanted["target"]] if name.endswith(".csv") else [])]
    if wanted["expect"] == "refuse":
        message = refusal("reel-convert", *arguments).lower()
        assert all(word.lower() in message for word in [Path(name).name, *wanted["message_names"]])
        return
    output("reel-convert", *arguments)
    if name.endswith(".csv"):
        check_table(copy, wanted)
        return
    got, tensors = load_file(copy), wanted.get("tensors", {"array": wanted})
    assert set(got) == set(tensors)
    for key, tensor in tensors.items():
        check_tensor(got[key], tensor)
    assert (safe_open(copy, "np").metadata() or {}) == (wanted.get("metadata") or {})


@pytest.mark.parametrize("name", [name for name in EXPECTED if "reference_fit" in EXPECTED[name]])
def test_lbfgs_reaches_the_reference_fit(tmp_path: Path, name: str) -> None:
    wanted = EXPECTED[name]
    arguments = ["--data", FOLDER / name, "--target", wanted["target"], "--test-fraction", 0]
    arguments += ["--model", "linear", "--optimizer", "lbfgs", "--dtype", "f64", "--out", tmp_path]
    output("reel-train", *arguments, "--weight-decay", 0.01 if "labels" in wanted else 0)
    scale = load_file(tmp_path / "checkpoint.safetensors").get("scaling.target_scale", np.ones(1))
    loss = metrics(tmp_path)[-1]["train_loss"] * scale.item() ** 2
    assert loss == pytest.approx(wanted["reference_fit"]["minimum_loss"], abs=1e-9)
