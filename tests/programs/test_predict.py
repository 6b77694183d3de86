"""reel-train predict: one right row for each row of data, or an error."""

import csv
import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs import command, output, refusal

TRAIN = "reel-train"
EPOCH = 1_700_000_000


def trained(data: Path, *arguments: object) -> Path:
    run = data.with_suffix(".run")
    method = ["--model", "linear", "--optimizer", "lbfgs", "--test-fraction", 0]
    output(TRAIN, "--data", data, *method, *arguments, "--out", run)
    return run


def table_of(folder: Path, text: str) -> Path:
    (folder / "table.csv").write_text(text)
    return folder / "table.csv"


def predicted(run: Path, data: Path, *arguments: object) -> list[list[str]]:
    return list(csv.reader(output(TRAIN, "predict", run, data, *arguments).splitlines()))[1:]


@pytest.fixture(scope="module")
def clock(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A run that has learnt y = EPOCH + a."""
    rows = "".join(f"{a},{EPOCH + a}\n" for a in range(20))
    return trained(table_of(tmp_path_factory.mktemp("clock"), "a,y\n" + rows), "--target", "y")


def test_a_large_value_keeps_its_digits(clock: Path, tmp_path: Path) -> None:
    [[first], [second]] = predicted(clock, table_of(tmp_path, "a\n1\n2.25\n"))
    assert "e" not in first
    assert (float(first) - EPOCH, float(second) - EPOCH) == pytest.approx((1, 2.25), abs=1e-2)


def test_long_labels_stay_apart(tmp_path: Path) -> None:
    labels = 2**60 + np.arange(8) % 2
    np.savez(tmp_path / "set.npz", x=np.arange(8.0) % 2, y=labels)
    rows = predicted(trained(tmp_path / "set.npz"), tmp_path / "set.npz")
    assert [row[0] for row in rows] == list(map(str, labels))


@pytest.mark.parametrize("text", ["a,b,c\n,,\n1,,\n\n,,\n2,,\n,,\n", 'a\n""\n1\n\n""\n2\n'])
def test_an_empty_row_gives_an_empty_row(clock: Path, tmp_path: Path, text: str) -> None:
    rows = predicted(clock, table_of(tmp_path, text))
    assert [cell and round(float(cell)) - EPOCH for [cell] in rows] == ["", 1, "", 2]


def test_an_empty_row_has_as_many_cells_as_the_others(tmp_path: Path) -> None:
    data = table_of(tmp_path, "Title;of it\na;y\n0;no\n;\n1;yes\n")
    rows = predicted(trained(data, "--target", "y"), data)
    assert (rows[0][0], rows[1], rows[2][0]) == ("no", ["", ""], "yes")


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "a NaN"), (-np.inf, "a NaN"), (1e300, "values too large")]
)
def test_a_row_with_no_finite_prediction_is_named(
    clock: Path, tmp_path: Path, value: float, cause: str
) -> None:
    x = np.zeros((3000, 1))
    x[2500] = value
    np.save(tmp_path / "x.npy", x)
    said = refusal(TRAIN, "predict", clock, tmp_path / "x.npy", "--out", tmp_path / "out.csv")
    assert "row 2501" in said and cause in said
    assert not (tmp_path / "out.csv").exists()


def test_the_decimal_mark_settles_a_doubt(clock: Path, tmp_path: Path) -> None:
    data = table_of(tmp_path, "a;y\n1.010;1\n990;2\n")
    assert "thousands separator" in refusal(TRAIN, "predict", clock, data)
    for mark, value in ((".", 1.01), (",", 1010)):
        [[first], _] = predicted(clock, data, "--decimal-mark", mark)
        assert float(first) - EPOCH == pytest.approx(value, rel=1e-3)
    trained(data, "--target", "y", "--decimal-mark", ",")


@pytest.mark.parametrize("rows", [10, 5000])
@pytest.mark.parametrize("out", [[], ["--out", "/dev/stdout"], ["--out", "said.csv"]])
def test_a_full_disk_is_an_error(clock: Path, tmp_path: Path, rows: int, out: list[str]) -> None:
    def fill_disk() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))

    words = command(TRAIN, "predict", clock, table_of(tmp_path, "a\n" + "1\n" * rows), *out)
    with (tmp_path / "stdout").open("w") as file:
        run = subprocess.run(
            words, stdout=file, stderr=subprocess.PIPE, cwd=tmp_path, preexec_fn=fill_disk
        )
    assert run.returncode == 1 and b"File too large" in run.stderr
    assert {each.name for each in tmp_path.iterdir()} == {"stdout", "table.csv"}


def test_the_output_may_be_a_link_or_a_pipe(clock: Path, tmp_path: Path) -> None:
    arguments = ["predict", clock, table_of(tmp_path, "a\n1\n")]
    wanted, link, pipe = output(TRAIN, *arguments), tmp_path / "link", tmp_path / "pipe"
    link.symlink_to("target")
    output(TRAIN, *arguments, "--out", link)
    assert "--overwrite" in refusal(TRAIN, *arguments, "--out", link)
    output(TRAIN, *arguments, "--out", link, "--overwrite")
    assert link.is_symlink() and (tmp_path / "target").read_text() == wanted

    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    output(TRAIN, *arguments, "--out", pipe)
    assert pipe.is_fifo() and os.read(reader, 1000).decode() == wanted
    os.close(reader)
