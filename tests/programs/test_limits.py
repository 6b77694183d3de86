"""Files on both sides of each limit in docs/limits.md, read with little memory and time."""

import gzip
import json
import resource
import struct
import subprocess
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from programs import command
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

MIB = 1 << 20
CAPS = {resource.RLIMIT_AS: 512 * MIB, resource.RLIMIT_CPU: 5}


def capped(program: str, *arguments: object) -> str:
    """The message of a refusal, or nothing after a success. A crash or a kill fails the test."""

    def cap() -> None:
        for kind, most in CAPS.items():
            resource.setrlimit(kind, (most, most))

    run = subprocess.run(
        command(program, *arguments), capture_output=True, text=True, preexec_fn=cap
    )
    assert run.returncode == (1 if run.stderr else 0), run.stderr
    return run.stderr


def convert(path: Path, contents: bytes | None = None) -> str:
    if contents is not None:
        path.write_bytes(contents)
    return capped("reel-convert", path, path.with_name("out.safetensors"))


def loaded(folder: Path) -> dict[str, np.ndarray]:
    return load_file(folder / "out.safetensors")


def train(folder: Path, model: str, table: str = "a,y\n1,u\n2,v\n3,u\n") -> str:
    (folder / "model.json").write_text(model)
    (folder / "table.csv").write_text(table)
    arguments = ["--data", folder / "table.csv", "--target", "y", "--model", folder / "model.json"]
    arguments += ["--epochs", 1, "--threads", 1, "--out", folder / "run", "--overwrite"]
    return capped("reel-train", *arguments)


def with_length(header: str) -> bytes:
    return struct.pack("<Q", len(header)) + header.encode()


def safetensors(shape: list[int], data: bytes) -> bytes:
    entry = {"dtype": "U8", "shape": shape, "data_offsets": [0, len(data)]}
    return with_length(json.dumps({"array": entry})) + data


def npy(shape: list[int], data: bytes, length: int = 0) -> bytes:
    header = str({"descr": "|u1", "fortran_order": False, "shape": tuple(shape)}).ljust(length)
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header.encode() + data


def idx(shape: list[int], data: bytes) -> bytes:
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + data


Writer = Callable[[list[int], bytes], bytes]
each_format = pytest.mark.parametrize("write", [safetensors, npy, idx])


@each_format
def test_rank(tmp_path: Path, write: Writer) -> None:
    path = tmp_path / f"a.{write.__name__}"
    assert convert(path, write([1] * 8, b"x")) == ""
    assert loaded(tmp_path)["array"].shape == (1,) * 8
    assert "rank 9; the limit is 8" in convert(path, write([1] * 9, b"x"))


@each_format
def test_element_count(tmp_path: Path, write: Writer) -> None:
    path, side = tmp_path / f"a.{write.__name__}", 1 << 28
    assert convert(path, write([0, side, side], b"")) == ""
    assert loaded(tmp_path)["array"].shape == (0, side, side)
    for shape in ([0, side, side + 1], [side] * 8):
        assert "has too many elements; the limit is 2^56" in convert(path, write(shape, b""))


@each_format
def test_a_size_that_the_file_does_not_hold_takes_no_memory(tmp_path: Path, write: Writer) -> None:
    said = convert(tmp_path / f"a.{write.__name__}", write([MIB, 4096], b"x"))
    assert ("do not fit its shape" if write is safetensors else "is truncated") in said


def test_safetensors_header_size(tmp_path: Path) -> None:
    path = tmp_path / "a.safetensors"
    assert "at most 100 MB" in convert(path, with_length("{}".ljust(100_000_001)))
    path.write_bytes(with_length("{}".ljust(100_000_000)))
    assert capped("reel-convert", path, tmp_path / "out.npz") == ""
    path.unlink()


def test_safetensors_header_depth(tmp_path: Path) -> None:
    def nested(depth: int) -> bytes:
        entry = '{"a": {"dtype": "U8", "shape": [], "data_offsets": [0, 1], "note": '
        return with_length(entry + "[" * (depth - 2) + "]" * (depth - 2) + "}}") + b"x"

    assert convert(tmp_path / "a.safetensors", nested(32)) == ""
    for depth in (33, 10_000_000):
        assert "nested more than 32 deep" in convert(tmp_path / "a.safetensors", nested(depth))


@pytest.mark.parametrize(
    ("start", "part", "message"),
    [
        ('{"a": [', "0,", '"a" has no dtype'),
        ('{"a": {"note": [', "{},", "no JSON object"),
        ('{"__metadata__": [', '"abc",', "no JSON object"),
        ('{"a": {"shape": [', "10000,", "no JSON object"),
        ('{"', "a", "a.safetensors"),
        ("{", "\n", "a.safetensors"),
    ],
)
def test_a_long_damaged_header(tmp_path: Path, start: str, part: str, message: str) -> None:
    path = tmp_path / "a.safetensors"
    assert message in convert(path, with_length(start + part * (90_000_000 // len(part))))
    path.unlink()


def test_npy_header_size(tmp_path: Path) -> None:
    assert convert(tmp_path / "a.npy", npy([1], b"x", MIB)) == ""
    assert f"header of over {MIB} bytes" in convert(tmp_path / "a.npy", npy([1], b"x", MIB + 1))


def test_decompressed_size_of_gzip(tmp_path: Path) -> None:
    zeros = gzip.compress(bytes(16 * MIB))  # members of a gzip file follow each other
    bomb = gzip.compress(idx([1025, 16 * MIB], b"")) + 1025 * zeros
    assert "expands to more than 16 GiB" in convert(tmp_path / "a.gz", bomb)
    short = gzip.compress(idx([1024, 16 * MIB], b"")) + zeros
    assert "is truncated" in convert(tmp_path / "a.gz", short)


@pytest.mark.parametrize(
    ("claims", "padding", "message"),
    [
        ([17 << 30], 20 * MIB, "expands to more than 16 GiB"),
        ([9 << 30, 9 << 30], 20 * MIB, "expands to more than 16 GiB"),
        ([1 << 30], 0, "claims more than the file can hold"),
    ],
)
def test_decompressed_size_of_npz(
    tmp_path: Path, claims: list[int], padding: int, message: str
) -> None:
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for k, size in enumerate(claims):
            archive.writestr(f"{k}.npy", npy([size - 100], b""), zipfile.ZIP_DEFLATED)
            archive.filelist[k].file_size = size
        archive.writestr("padding.npy", npy([padding], bytes(padding)))
    assert message in convert(tmp_path / "a.npz")


def test_a_tensor_that_memory_cannot_hold(tmp_path: Path) -> None:
    header = npy([1 << 30], b"")
    with (tmp_path / "a.npy").open("wb") as file:
        file.write(header)
        file.truncate(len(header) + (1 << 30))
    assert "out of memory" in convert(tmp_path / "a.npy")
    assert "layer 1 of the model: allocate: out of memory" in train(
        tmp_path, '[{"type": "Linear", "out_features": 2000000000}]'
    )


def test_model_size(tmp_path: Path) -> None:
    assert train(tmp_path, '["Linear"]'.ljust(MIB)) == ""
    assert "is over 1 MiB" in train(tmp_path, '["Linear"]'.ljust(MIB + 1))
    assert 'layer 1 of the model: needs a "type"' in train(tmp_path, f"[{'{},' * 300_000}{{}}]")


def test_model_depth_and_keys(tmp_path: Path) -> None:
    assert 'needs a "type"' in train(tmp_path, "[" * 8 + "1" + "]" * 8)
    for depth in (9, 500_000):
        assert "nested more than 8 deep" in train(tmp_path, "[" * depth + "1" + "]" * depth)
    for keys, message in ((64, 'needs a "type"'), (65, "over 64 keys"), (80_000, "over 64 keys")):
        assert message in train(tmp_path, json.dumps([dict.fromkeys(range(keys), 0)]))


@pytest.mark.parametrize("field", ["layers", "history", "recipe"])
def test_depth_in_a_checkpoint(tmp_path: Path, field: str) -> None:
    assert train(tmp_path, '["Linear"]') == ""
    path = tmp_path / "run/checkpoint.safetensors"
    texts = safe_open(path, "np").metadata() | {field: "[" * 500_000 + "]" * 500_000}
    save_file(load_file(path), path, texts)
    assert "nested more than 8 deep" in capped("reel-train", "--resume", "--out", path.parent)


def test_values_in_a_checkpoint(tmp_path: Path) -> None:
    assert train(tmp_path, '["Linear"]') == ""
    path = tmp_path / "run/checkpoint.safetensors"
    tensors, texts = load_file(path), safe_open(path, "np").metadata()
    for values, message in ((1_999_999, ""), (2_000_000, "over 2000000"), (15_000_000, "over")):
        save_file(tensors, path, texts | {"history": f"[{'{},' * (values - 1)}{{}}]"})
        said = capped("reel-train", "predict", path, tmp_path / "table.csv", "--threads", 1)
        assert message in said and bool(said) == bool(message)


def test_a_table_that_memory_cannot_hold(tmp_path: Path) -> None:
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(1 << 30)
    said = capped("reel-convert", tmp_path / "a.csv", tmp_path / "a.npz", "y")
    assert "a.csv cannot be read: out of memory" in said


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz"])
def test_many_tensors(tmp_path: Path, name: str) -> None:
    arrays = {f"layer.{k}": np.array([k]) for k in range(20_000)}
    save_file(arrays, tmp_path / "a.safetensors")
    assert capped("reel-convert", tmp_path / "a.safetensors", tmp_path / name) == ""
    assert convert(tmp_path / name) == ""
    assert loaded(tmp_path) == arrays


def test_many_columns(tmp_path: Path) -> None:
    columns = 100_000
    header = "".join(f"x{k}," for k in range(columns))
    assert train(tmp_path, '["Linear"]', f"{header}y\n{'1,' * columns}u\n{'2,' * columns}v\n") == ""
    arguments = [tmp_path / "run", tmp_path / "table.csv", "--threads", 1]
    assert capped("reel-train", "predict", *arguments) == ""
