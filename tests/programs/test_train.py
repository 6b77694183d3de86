"""reel-train, as a user runs it."""

import argparse
import csv
import json
import os
import pty
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from programs import command, metrics, output, refusal
from safetensors.numpy import load_file

TRAIN = "reel-train"
CHECKPOINT = "checkpoint.safetensors"
FIXTURE = Path(__file__).parents[1] / "fixtures/v1/reel-train"


@pytest.fixture
def table(tmp_path: Path) -> Path:
    """`kind` and `size` both follow from two columns of very different scales."""
    draws = np.random.default_rng(0).normal(size=(601, 2))
    path = tmp_path / "table.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["a", "b", "kind", "size"])
        for a, b in draws:
            writer.writerow([5000 + 1000 * a, b / 1000, "=1+1" if a > b else "x,y", 70 + 9 * a - b])
    return path


def classify(table: Path) -> list[object]:
    return ["--data", table, "--target", "KIND", "--ignore", "size"]


def model_file(folder: Path, layers: list[object]) -> Path:
    (folder / "model.json").write_text(json.dumps({"layers": layers}))
    return folder / "model.json"


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd", "sls", "adam-sls", "lbfgs"])
def test_classifies_a_table_and_predicts_by_column_name(table: Path, optimizer: str) -> None:
    run = table.parent / "run"
    arguments = [*classify(table), "--optimizer", optimizer, "--epochs", 20, "--gradcheck"]
    said = output(TRAIN, *arguments, "--out", run)
    assert "classification" in said and "gradcheck: pass" in said and "\r" not in said
    assert metrics(run)[-1]["test_accuracy"] > 0.95
    curves = ElementTree.parse(run / "curves.svg")
    assert len(curves.findall(".//{*}polyline")) == 3
    labels = {each.text for each in curves.findall(".//{*}text")}
    assert {"Loss", "Accuracy", "Epoch", "training", "test", "5", "10", "20"} <= labels
    (run / "new.csv").write_text("note;B;a\nup;-0,001;6000\ndown;0,001;4000\n")
    rows = list(csv.DictReader(output(TRAIN, "predict", run, run / "new.csv").splitlines()))
    assert [row["prediction"] for row in rows] == ["'=1+1", "x,y"]
    (run / "new.csv").write_text("a,c\n1,2\n")
    assert 'no column "b"' in refusal(TRAIN, "predict", run, run / "new.csv")


def test_regresses_in_the_targets_own_units(table: Path) -> None:
    run = table.parent / "run"
    arguments = ["--data", table, "--target", "size", "--ignore", "kind", "--model", "linear"]
    assert "regression" in output(TRAIN, *arguments, "--optimizer", "lbfgs", "--out", run)
    assert metrics(run)[-1]["test_rmse"] < 1e-3
    (run / "new.csv").write_text("a,b\n6000,0.002\n")
    output(TRAIN, "predict", run, run / "new.csv", "--out", run / "said.csv")
    assert float((run / "said.csv").read_text().split()[1]) == pytest.approx(77, abs=1e-2)


@pytest.mark.parametrize("kind", ["npz", "idx"])
def test_trains_a_cnn_on_arrays(tmp_path: Path, kind: str) -> None:
    labels = np.arange(200, dtype=np.uint8) % 2 * 7
    images = np.random.default_rng(0).integers(0, 99, (200, 8, 8), dtype=np.uint8)
    images[labels == 7, :4] += 150
    np.savez(tmp_path / "set.npz", X=images, y=labels)
    for name, array in (("a-images-idx3-ubyte", images), ("a-labels-idx1-ubyte", labels)):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / name).write_bytes(header + array.tobytes())
    data, run = tmp_path / "set.npz" if kind == "npz" else tmp_path, tmp_path / "run"
    output(TRAIN, "--data", data, "--model", "cnn", "--epochs", 10, "--out", run)
    assert metrics(run)[-1]["test_accuracy"] == 1
    assert output(TRAIN, "predict", run, tmp_path / "set.npz").split()[2].startswith("7,")


def test_fashion_mnist_is_needed_and_has_names(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    folder, run = tmp_path / "fashion", tmp_path / "run"
    monkeypatch.setenv("REEL_FASHION_MNIST", str(folder))
    assert "dataset-fashion-mnist" in refusal(TRAIN, "--out", run)
    folder.mkdir()
    header = b"\0\0\x08\x03" + b"".join(size.to_bytes(4) for size in (50, 2, 2))
    (folder / "train-images-idx3-ubyte").write_bytes(header + bytes(range(200)))
    (folder / "train-labels-idx1-ubyte").write_bytes(
        b"\0\0\x08\x01\0\0\0\x32" + bytes(sorted(list(range(10)) * 5))
    )
    output(TRAIN, "--epochs", 20, "--out", run)
    named = output(TRAIN, "evaluate", run, "fashion-mnist")
    assert "Ankle boot" in named and named == output(TRAIN, "evaluate", run, folder)
    output(TRAIN, "--data", folder, "--epochs", 1, "--out", run, "--overwrite")
    output(TRAIN, "--resume", "--data", "fashion-mnist", "--epochs", 2, "--out", run)
    assert "Ankle boot" not in output(TRAIN, "evaluate", run, "fashion-mnist")


def test_draws_a_bar_on_a_terminal(tmp_path: Path) -> None:
    reader, terminal = pty.openpty()
    arguments = command(TRAIN, "--data", "generated", "--epochs", 1)
    subprocess.run(arguments, stdout=terminal, cwd=tmp_path, check=True)
    said = os.read(reader, 1 << 16).decode()
    assert "rows/s" in said and "s left" in said and "....]" in said
    assert metrics(tmp_path / "runs/1")[0]["test_accuracy"] > 0.5


def test_names_what_is_wrong_with_a_model(table: Path) -> None:
    def refused(*layers: object) -> str:
        model = model_file(table.parent, list(layers))
        return refusal(TRAIN, *classify(table), "--model", model, "--out", table.parent / "run")

    assert 'layer 2 of the model: unknown key "bais"' in refused(
        "ReLU", {"type": "Linear", "bais": 1}
    )
    assert 'unknown type "Lineal"' in refused("Lineal")
    assert '"out_features" must be a whole number' in refused(
        {"type": "linear", "out_features": 2.5}
    )
    assert 'two values for "p"' in refused({"type": "Dropout", "p": 0.1, "args": {"p": 0.9}})
    assert "must have weights and end in 2 outputs" in refused(
        {"type": "Linear", "out_features": 3}
    )


def test_never_overwrites_unasked_or_resumes_another_run(table: Path) -> None:
    arguments = [*classify(table), "--epochs", 2, "--out", table.parent / "run"]
    output(TRAIN, *arguments)
    before = (table.parent / "run" / CHECKPOINT).read_bytes()
    assert "--overwrite" in refusal(TRAIN, *arguments)
    assert "cannot resume with 4" in refusal(TRAIN, *arguments, "--resume", "--seed", 4)
    table.write_text(table.read_text() + "1,2,=1+1,3\n")
    assert "not the data" in refusal(TRAIN, *arguments, "--resume")
    assert (table.parent / "run" / CHECKPOINT).read_bytes() == before
    output(TRAIN, *arguments, "--overwrite")
    output(TRAIN, "--resume", "--epochs", 3, "--out", table.parent / "run")
    assert [line["epoch"] for line in metrics(table.parent / "run")] == [1, 2, 3]


def test_a_run_of_format_version_1_predicts_and_resumes(tmp_path: Path) -> None:
    kept = Path(shutil.copytree(FIXTURE, tmp_path / "kept"))
    data, old, new = kept / "trees.csv", kept / "run", tmp_path / "new"
    arguments = ["--data", data, "--target", "kind", "--model", kept / "model.json", "--lr", 0.05]
    arguments += ["--batch-size", 8, "--schedule", "plateau", "--out", new, "--overwrite"]
    arguments += ["--optimizer", "adam"]

    def assert_same_as_unbroken(epochs: int) -> None:
        output(TRAIN, *arguments, "--epochs", epochs)
        assert metrics(old) == [pytest.approx(line, rel=1e-4) for line in metrics(new)]
        got, wanted = (
            [row.split(",") for row in output(TRAIN, "predict", run, data).split()[1:]]
            for run in (old, new)
        )
        assert [(kind, float(chance)) for kind, chance in got] == [
            (kind, pytest.approx(float(chance), rel=1e-4)) for kind, chance in wanted
        ]

    assert_same_as_unbroken(2)
    (old / "metrics.jsonl").chmod(0o600)
    said = output(TRAIN, "--resume", "--data", data, "--epochs", 5, "--out", old)
    assert "Resuming after epoch 2" in said
    assert (old / "metrics.jsonl").stat().st_mode & 0o777 == 0o600
    assert_same_as_unbroken(5)


def test_a_label_that_only_looks_like_another_gets_a_warning(tmp_path: Path) -> None:
    data = tmp_path / "table.csv"
    arguments = ["--data", data, "--target", "y", "--out", tmp_path / "run", "--overwrite"]
    data.write_text("x,y\n" + "1,caf\u00e9\n2,tea\n" * 3)
    assert "Warning" not in output(TRAIN, *arguments)
    data.write_text(data.read_text() + "1,cafe\u0301\n")
    assert "Warning" not in output(TRAIN, *arguments)
    data.write_text(data.read_text() + "2,t\u0435a\n")
    assert r'may be misspelt: 1, such as "t\u0435a"' in output(TRAIN, *arguments)


def test_a_log_that_cannot_be_written_fails_the_run_but_not_its_files(table: Path) -> None:
    words = command(TRAIN, *classify(table), "--epochs", 2, "--out", table.parent / "run")
    with Path("/dev/full").open("w") as full:
        run = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 1 and "cannot write to standard output" in run.stderr
    assert len(metrics(table.parent / "run")) == 2


def test_the_files_of_a_run_may_be_links_and_may_be_read_only(table: Path) -> None:
    run, names = table.parent / "run", [CHECKPOINT, "metrics.jsonl", "curves.svg"]
    run.mkdir()
    for name in names:
        (run / name).symlink_to(table.parent / name)
    output(TRAIN, *classify(table), "--epochs", 2, "--out", run)
    assert all((run / name).is_symlink() for name in names)
    (run / "metrics.jsonl").chmod(0o444)
    assert "read-only" in refusal(TRAIN, "--resume", "--epochs", 3, "--out", run)
    assert len(metrics(table.parent)) == 2


def test_data_may_come_through_a_pipe_or_a_link(table: Path) -> None:
    words = command(
        TRAIN, *classify(Path("/dev/stdin")), "--epochs", 1, "--out", table.parent / "a"
    )
    subprocess.run(words, input=table.read_bytes(), check=True, stdout=subprocess.DEVNULL)
    output(TRAIN, *classify(table), "--epochs", 1, "--out", table.parent / "b")
    assert metrics(table.parent / "a") == metrics(table.parent / "b")
    with (table.parent / "blob").open("wb") as file:
        np.savez(file, x=np.arange(8.0), y=np.arange(8.0))
    (table.parent / "set.npz").symlink_to("blob")
    output(TRAIN, "--data", table.parent / "set.npz", "--epochs", 1, "--out", table.parent / "c")


def test_a_diverging_run_stops_and_keeps_a_finite_checkpoint(table: Path) -> None:
    run = table.parent / "run"
    arguments = ["--data", table, "--target", "size", "--ignore", "kind", "--optimizer", "sgd"]
    assert "not finite" in refusal(TRAIN, *arguments, "--lr", 100, "--out", run)
    assert all(np.isfinite(each).all() for each in load_file(run / CHECKPOINT).values())


@pytest.mark.parametrize(
    ("method", "kills", "how"),
    [
        (["--schedule", "onecycle", "--checkpoint-seconds", 0.01], 20, signal.SIGKILL),
        (["--optimizer", "sls"], 3, signal.SIGINT),
        (["--optimizer", "lbfgs", "--batch-size", 60], 3, signal.SIGINT),
    ],
)
def test_resumes_to_the_same_bits(table: Path, method: list[object], kills: int, how: int) -> None:
    layers = [{"type": "Linear", "out_features": 200}, "BatchNorm1d", "ReLU", "Dropout", "Linear"]
    arguments = [*classify(table), "--model", model_file(table.parent, layers), "--epochs", 6]
    arguments += method if "--batch-size" in method else [*method, "--batch-size", 4]
    whole = table.parent / "whole"
    start = time.monotonic()
    output(TRAIN, *arguments, "--out", whole)
    seconds, moments, cut_short = time.monotonic() - start, random.Random(0), 0
    for attempt in range(kills):
        run = table.parent / f"run{attempt}"
        process = subprocess.Popen(
            command(TRAIN, *arguments, "--out", run), stdout=subprocess.DEVNULL
        )
        time.sleep(moments.uniform(0, 0.7 * seconds))
        process.send_signal(how)
        cut_short += process.wait() != 0
        output(TRAIN, *arguments, "--out", run, "--resume")
        assert {file.name: file.read_bytes() for file in run.iterdir()} == {
            file.name: file.read_bytes() for file in whole.iterdir()
        }
    assert cut_short > 0


def test_the_character_transformer_beats_the_bigram_baseline() -> None:
    said = output("char_transformer", argparse.__file__, 300)
    loss, baseline = (float(part.split()[-1]) for part in said.splitlines()[-1].split(","))
    assert loss < baseline


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "epochs", "batch", "accuracy"), [("mlp", 5, 128, 0.86), ("cnn", 3, 64, 0.88)]
)
def test_fashion_mnist(
    tmp_path: Path, model: str, epochs: int, batch: int, accuracy: float
) -> None:
    arguments = ["--model", model, "--epochs", epochs, "--batch-size", batch, "--out", tmp_path]
    output(TRAIN, *arguments)
    assert metrics(tmp_path)[-1]["test_accuracy"] >= accuracy


def test_runs_that_start_together_get_a_folder_each(table: Path) -> None:
    run = command(TRAIN, *classify(table), "--epochs", 1)
    started = [subprocess.Popen(run, cwd=table.parent) for _ in range(12)]
    assert [each.wait() for each in started] == [0] * 12
    assert [len(metrics(table.parent / f"runs/{k}")) for k in range(1, 13)] == [1] * 12


def test_names_from_a_file_do_not_steer_the_terminal(tmp_path: Path) -> None:
    title = "\x1b[2Jtitle\x07"
    data, run = tmp_path / "table.csv", tmp_path / "run"
    data.write_text(f"a{title},kind\n" + "".join(f"{k},{k % 2}{title}\n" for k in range(40)))
    said = output(TRAIN, "--data", data, "--target", "kind", "--epochs", 1, "--out", run)
    said += output(TRAIN, "evaluate", run, data)
    said += refusal(TRAIN, "--data", data, "--target", "other", "--out", tmp_path / "other")
    assert "title" in said and "\x1b" not in said and "\x07" not in said
