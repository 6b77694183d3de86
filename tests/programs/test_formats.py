"""What reel writes is read by NumPy and safetensors, and the other way round."""

import gzip
import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs import command, output, refusal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

ARRAYS = {
    f"{dtype}/é {shape}": np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    for dtype in ("bool", "uint8", "int32", "int64", "float32", "float64")
    for shape in ((), (1,), (0, 3), (2, 3, 4))
}


def assert_same(got: np.ndarray, wanted: np.ndarray) -> None:
    np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("source", ["a.safetensors", "a.npz"])
@pytest.mark.parametrize("target", ["b.safetensors", "b.npz"])
def test_archives_move_both_ways(tmp_path: Path, source: str, target: str) -> None:
    save_file(ARRAYS, tmp_path / "a.safetensors", metadata={"note": 'a "b"'})
    np.savez_compressed(tmp_path / "a.npz", **ARRAYS)
    output("reel-convert", tmp_path / source, tmp_path / target)
    got = np.load(tmp_path / target) if target == "b.npz" else load_file(tmp_path / target)
    assert set(got) == set(ARRAYS)
    for name, wanted in ARRAYS.items():
        assert_same(got[name], wanted)
    if (source, target) == ("a.safetensors", "b.safetensors"):
        assert safe_open(tmp_path / target, "np").metadata() == {"note": 'a "b"'}


def test_arrays_move_both_ways(tmp_path: Path) -> None:
    every_half = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    turned = np.arange(24, dtype=">i2").reshape(2, 3, 4).T
    widened = [(every_half, every_half.astype(np.float32)), (turned, turned.astype(np.int32))]
    for given, wanted in [(each, each) for each in ARRAYS.values()] + widened:
        np.save(tmp_path / "a.npy", given)
        output("reel-convert", tmp_path / "a.npy", tmp_path / "b.npy")
        assert_same(np.load(tmp_path / "b.npy"), wanted)


def test_gzipped_idx_loads_unless_it_is_cut_short(tmp_path: Path) -> None:
    values = np.arange(-300, 300, dtype=">i2")
    packed = gzip.compress(bytes([0, 0, 0x0B, 1, 0, 0, 2, 88]) + values.tobytes())
    (tmp_path / "a.gz").write_bytes(packed)
    output("reel-convert", tmp_path / "a.gz", tmp_path / "b.npy")
    assert_same(np.load(tmp_path / "b.npy"), values.astype(np.int32))
    (tmp_path / "a.gz").write_bytes(packed[:-40])
    assert "a.gz is truncated" in refusal("reel-convert", tmp_path / "a.gz", tmp_path / "b.npy")


@pytest.mark.parametrize("name", ["b.npy", "b.npz", "b.safetensors"])
@pytest.mark.parametrize(("mode", "umask"), [(0o664, 0o077), (0o600, 0)])
def test_a_save_keeps_the_permissions(tmp_path: Path, name: str, mode: int, umask: int) -> None:
    np.save(tmp_path / "a.npy", np.arange(3))
    saved = tmp_path / name
    convert = command("reel-convert", tmp_path / "a.npy", saved)
    subprocess.run(convert, check=True, umask=umask)
    assert saved.stat().st_mode & 0o777 == 0o666 & ~umask
    saved.chmod(mode)
    subprocess.run(convert, check=True, umask=umask)
    assert saved.stat().st_mode & 0o777 == mode
