"""Reads reel's event files with TensorBoard itself."""

from pathlib import Path

import pytest
from programs import metrics, output
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def events_in(folder: Path) -> EventAccumulator:
    return EventAccumulator(str(folder), {"scalars": 0, "histograms": 0}).Reload()


def test_scalars_histograms_and_a_resumed_run(tmp_path: Path) -> None:
    output("reel-events", tmp_path / "new/run")
    events = events_in(tmp_path / "new/run")
    points = [(each.step, each.value) for each in events.Scalars("loss/früh")]
    assert points == [(0, 1), (1, 0.5), (2, pytest.approx(1 / 3)), (3, 7)]
    spread, equal, empty = (
        events.Histograms(tag)[0].histogram_value for tag in ("spread", "equal", "empty")
    )
    assert (spread.min, spread.max, spread.num, spread.sum, spread.sum_squares) == (
        0,
        9,
        10,
        45,
        285,
    )
    assert (spread.bucket_limit, spread.bucket) == ([3, 6, 9], [3, 3, 4])
    assert (equal.bucket_limit, equal.bucket, empty.num) == ([1], [4], 0)


def test_reel_train_shows_its_metrics(tmp_path: Path) -> None:
    data, run = tmp_path / "table.csv", tmp_path / "run"
    data.write_text("x,y\n" + "".join(f"{k / 7},{k % 3}\n" for k in range(30)))
    arguments = ["--data", data, "--target", "y", "--out", run, "--tensorboard"]
    for more in (["--epochs", 9], ["--epochs", 2, "--overwrite"], ["--epochs", 4, "--resume"]):
        output("reel-train", *more, *arguments)
    events = events_in(run)
    for key in ("train_loss", "test_rmse", "lr"):
        assert [(each.step, each.value) for each in events.Scalars(key)] == [
            (line["epoch"], pytest.approx(line[key], rel=1e-6)) for line in metrics(run)
        ]
    assert events.Histograms("1.weight")[-1].histogram_value.num == 128


def test_the_python_server_hides_what_a_resumed_run_replaces(tmp_path: Path) -> None:
    output("reel-events", tmp_path)
    events = plugin_event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    assert [each.step for each in events.Tensors("loss/früh")] == [0, 1, 2, 3]
