"""Passes each file that the unit tests export through ONNX's checker and ONNX Runtime."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from programs import command
from safetensors.numpy import load_file


def check(path: Path) -> None:
    onnx.checker.check_model(path, full_check=True)
    run = load_file(path.with_suffix(".safetensors"))
    session = onnxruntime.InferenceSession(path)
    results = session.run(None, {each.name: run[each.name] for each in session.get_inputs()})
    for info, got in zip(session.get_outputs(), results, strict=True):
        want = run[info.name]
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, 0, 2e-5 * largest)
        else:
            np.testing.assert_array_equal(got, want)


def test_exported_files(tmp_path: Path) -> None:
    subprocess.run(
        command("reel-tests", "--gtest_filter=*OnnxExport*", "--gtest_brief=1"),
        env=os.environ | {"REEL_KEEP_ONNX": str(tmp_path)},
        check=True,
    )
    files = sorted(tmp_path.glob("*.onnx"))
    failed = {}
    for path in files:
        try:
            check(path)
        except Exception as error:  # the checker and the runtime have many kinds
            failed[path.stem] = str(error)[:400]
    assert failed == {}
    assert len(files) > 200
