"""PNG and JPEG files, held against Pillow, and reel-train on folders of them."""

import csv
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from programs import metrics, output, refusal
from safetensors.numpy import load_file
from test_limits import convert

TRAIN = "reel-train"
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)


def decoded(path: Path) -> np.ndarray:
    """As [height, width, channels]."""
    assert convert(path) == ""
    return load_file(path.with_name("out.safetensors"))["array"].transpose(1, 2, 0).astype(int)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1", "RGBA", "LA"])
def test_each_kind_of_png(tmp_path: Path, mode: str) -> None:
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / "a.png")
    wanted = np.atleast_3d(image.convert("RGB" if mode[0] in "RP" else "L"))
    assert np.abs(decoded(tmp_path / "a.png") - wanted).max() <= 1


def test_deep_and_transparent_pngs(tmp_path: Path) -> None:
    Image.fromarray(257 * PIXELS[..., 0].astype(np.uint16)).save(tmp_path / "a.png")
    assert np.abs(decoded(tmp_path / "a.png") - PIXELS[..., :1]).max() <= 1
    Image.new("RGBA", (3, 2), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert (decoded(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(tmp_path: Path, orientation: int) -> None:
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif, progressive=orientation > 4)
    wanted = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")))
    assert np.abs(decoded(tmp_path / "a.jpg") - wanted).max() <= 2


def png_header(width: int, height: int) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        checked = kind + data
        return struct.pack(">I", len(data)) + checked + struct.pack(">I", zlib.crc32(checked))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0"))


def test_a_bad_or_huge_image_is_refused_by_name(tmp_path: Path) -> None:
    assert "a.png has 30000 by 30000 pixels" in convert(
        tmp_path / "a.png", png_header(30000, 30000)
    )
    assert "a.png has 40000 by 1 pixels" in convert(tmp_path / "a.png", png_header(40000, 1))
    assert "a.png is neither" in convert(tmp_path / "a.png", b"<html>")
    with (tmp_path / "a.png").open("wb") as file:
        file.truncate(1 << 30)
    assert "a.png is over 256 MiB" in convert(tmp_path / "a.png")
    for name in ("b.png", "b.jpg"):
        Image.fromarray(PIXELS).save(tmp_path / name)
        whole = (tmp_path / name).read_bytes()
        for length in (20, len(whole) - 40):
            assert f"{name} " in convert(tmp_path / name, whole[:length])
    size = whole.index(b"\xff\xc0") + 5
    huge = whole[:size] + struct.pack(">HH", 60000, 60000) + whole[size + 4 :]
    assert "b.jpg has 60000 by 60000 pixels" in convert(tmp_path / "b.jpg", huge)


def draw_set(folder: Path, count: int) -> None:
    """The bright half tells the class. Sizes, formats and colours vary."""
    draws = np.random.default_rng(count)
    for k in range(count):
        height, width = 16 + 2 * (k % 3), 200 + k % 5
        pixels = draws.integers(0, 90, (height, width, 3), dtype=np.uint8)
        pixels[: height // 2] += np.uint8(150 * (k % 2))
        place = folder / ("=top", "dark")[1 - k % 2]
        place.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(pixels).convert("L" if k % 7 == 0 else "RGB")
        image.save(place / f"{k:02}.{('png', 'JPG', 'jpeg')[k % 3]}")


def test_trains_on_a_folder_and_predicts_files(tmp_path: Path) -> None:
    data, run = tmp_path / "set", tmp_path / "run"
    draw_set(data, 40)
    (data / "dark/.DS_Store").write_text("x")
    (data / "README.txt").write_text("x")
    said = output(TRAIN, "--data", data, "--epochs", 5, "--out", run)
    assert "32 training and 8 test samples of shape [3, 11, 128]" in said
    assert metrics(run)[-1]["test_accuracy"] == 1
    output(TRAIN, "--resume", "--epochs", 6, "--out", run)
    said = output(TRAIN, "predict", run, data / "=top/01.JPG", data / "dark")
    rows = list(csv.DictReader(said.splitlines()))
    assert [row["prediction"] for row in rows] == ["'=top"] + ["dark"] * 20
    assert rows[1]["file"] == str(data / "dark/00.png")
    assert "100.00%" in output(TRAIN, "evaluate", run, data)

    (data / "dark/odd.webp").write_text("x")
    assert "odd.webp is neither" in refusal(TRAIN, "--data", data, "--out", tmp_path / "other")
    (data / "dark/odd.webp").rename(data / "odd.png")
    assert "odd.png has no class" in refusal(TRAIN, "--data", data, "--out", tmp_path / "other")


def test_folders_named_train_and_test_are_parts(tmp_path: Path) -> None:
    draw_set(tmp_path / "set/train", 30)
    draw_set(tmp_path / "set/test", 6)
    said = output(
        TRAIN,
        "--data",
        tmp_path / "set",
        "--image-size",
        8,
        "--model",
        "cnn",
        "--out",
        tmp_path / "run",
    )
    assert "30 training and 6 test samples of shape [3, 8, 8]" in said
    assert metrics(tmp_path / "run")[-1]["test_accuracy"] == 1
