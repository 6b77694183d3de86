"""reel-train on tables with text, dates and gaps; judging a run; and resuming one."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs import command, metrics, output, refusal
from safetensors.numpy import load_file

TRAIN = "reel-train"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def written(path: Path, columns: dict[str, object]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def predicted(run: Path, data: Path, *arguments: object) -> list[dict[str, str]]:
    return list(csv.DictReader(output(TRAIN, "predict", run, data, *arguments).splitlines()))


def score_in(said: str, name: str) -> list[float]:
    """The model's and the constant's."""
    return [float(each) for each in re.findall(rf"^{name} +(\S+?)%? +(\S+?)%?$", said, re.M)[-1]]


@pytest.fixture
def orders(tmp_path: Path) -> Path:
    """`late` follows from a category, a gap, a percentage, a weekday and an amount's magnitude."""
    draws, rows = np.random.default_rng(0), 1500
    city, is_blank = draws.choice(["Oslo", "Lima", "Pune"], rows), draws.random(rows) < 0.2
    share, size = draws.random(rows), draws.uniform(0, 20, rows)
    day = np.datetime64("2024-01-01") + draws.integers(0, 700, rows)
    risk = (city == "Lima") + 1.0 * is_blank + share + ~np.is_busday(day) + size / 10
    columns = {
        "order": [f"=A{k}" for k in range(rows)],
        "city": city,
        "weight": np.where(is_blank, "NA", draws.random(rows)),
        "share": [f"{100 * each:.1f}%" for each in share],
        "day": [each.item().strftime("%d/%m/%Y") for each in day],
        "size": 10**size,
        "paid": draws.choice(["Yes", "no"], rows),
        "late": ["", "NA", *np.where(risk > 2.3, "late", "early")[2:]],
    }
    return written(tmp_path / "orders.csv", columns)


def test_learns_from_each_kind_of_column_and_predicts_each_row(orders: Path) -> None:
    run = orders.parent / "run"
    said = output(TRAIN, "--data", orders, "--target", "late", "--out", run)
    assert "Skipped 2 rows with no target" in said and "no better" not in said
    assert re.search(r"order +0  left out: nearly unique", said)
    assert metrics(run)[-1]["test_accuracy"] > 0.93
    rows = predicted(run, orders, "--key", "ORDER")
    assert [row["order"] for row in rows] == [f"'=A{k}" for k in range(1500)]
    new = orders.parent / "new.csv"
    new.write_text(
        "A,title,that,is,as,wide\npaid;SIZE;day;share;weight;city\n"
        "TRUE;1e19;06/01/2024;90,5 %;;LIMA\n;;;;;\nNA;10;2024-01-03;1%;0,5;Quito\n".replace(
            ",", ";", 5
        )
    )
    assert [row["prediction"] for row in predicted(run, new)] == ["late", "", "early"]
    new.write_text("paid,size,day,share,weight,city\nno,large,soon,1%,1,Oslo\n")
    said = refusal(TRAIN, "predict", run, new)
    assert '"large" is not a number' in said and '"soon" is not a date' in said


def test_flags_override_what_is_done(orders: Path) -> None:
    flags = ["--categorical", "paid", "--numeric", "size", "--log", "weight", "--ignore", "day"]
    said = output(
        TRAIN,
        "--data",
        orders,
        "--target",
        "late",
        "--epochs",
        1,
        "--out",
        orders.parent / "run",
        *flags,
    )
    for line in ("paid +2  2 categories", "size +1  number\n", "weight +2  .*logarithm", "day +0"):
        assert re.search(line, said)


def test_an_ambiguous_date_names_its_flag_and_leaves_no_folder(tmp_path: Path) -> None:
    data = written(tmp_path / "t.csv", {"day": ["03/04/2020", "05/06/2020"] * 5, "y": range(10)})
    arguments = ["--data", data, "--target", "y", "--epochs", 1, "--out", tmp_path / "runs/first"]
    assert "--date-order" in refusal(TRAIN, *arguments)
    assert not (tmp_path / "runs").exists()
    output(TRAIN, *arguments, "--date-order", "month-first")
    assert len(predicted(tmp_path / "runs/first", data)) == 10


def test_ids_heavy_tails_and_a_target_of_zero_and_one_need_no_flag(tmp_path: Path) -> None:
    columns = {"id": range(40), "x": [k % 5 for k in range(37)] + [1e9] * 3, "y": [0, 1] * 20}
    data = written(tmp_path / "idx2_sample.csv", columns)
    said = output(TRAIN, "--data", data, "--target", "y", "--epochs", 1, "--out", tmp_path / "run")
    for words in ("left out: it is an id", "as its logarithm", "into 2 classes"):
        assert words in said
    assert load_file(tmp_path / "run/checkpoint.safetensors")["model.1.weight"].shape == (128, 1)


def test_flags_that_describe_a_file_are_remembered(tmp_path: Path) -> None:
    data, run = tmp_path / "t.data", tmp_path / "run"
    rows = [f"{-999 if k % 9 == 0 else k / 2},{k % 3},{'é' if k > 20 else 'e'}" for k in range(40)]
    data.write_text("\n".join(rows), "latin1")
    arguments: list[object] = ["--data", data, "--target", 3, "--epochs", 1, "--out", run]
    for flag in (["--encoding", "latin1"], ["--no-header"], ["--missing", "-999"]):
        assert flag[0] in refusal(TRAIN, *arguments)
        arguments += flag
    output(TRAIN, *arguments)
    output(TRAIN, "--resume", "--epochs", 2, "--out", run)
    data.write_text("-999,1\n,1\n")
    coded, blank = predicted(run, data)
    assert coded == blank
    data.write_text("1,2,3,4\n5,6,7,8\n")
    assert "keep each in its place" in refusal(TRAIN, "predict", run, data)


def test_counts_in_an_archive_are_a_regression_against_their_own_test_part(tmp_path: Path) -> None:
    data, x = tmp_path / "set.npz", np.linspace(0, 1, 100)
    parts = {"x_train": x, "x_test": x, "y_train": x, "y_test": x, "count": (900 * x).astype(int)}
    np.savez(data, **parts)
    arguments = ["--data", data, "--target", "count", "--lr", 0.01, "--out", tmp_path / "run"]
    assert '"count_test"' in refusal(TRAIN, *arguments)
    np.savez(data, **parts, count_test=parts["count"])
    output(TRAIN, *arguments)
    assert metrics(tmp_path / "run")[-1]["test_rmse"] < 30


def test_no_file_of_a_run_is_replaced_unasked(orders: Path) -> None:
    arguments = ["--data", orders, "--target", "late", "--epochs", 1, "--out", orders.parent]
    for name in ("metrics.jsonl", "curves.svg"):
        (orders.parent / name).write_text("mine")
        assert name in refusal(TRAIN, *arguments) and name in refusal(TRAIN, *arguments, "--resume")
        (orders.parent / name).unlink()


def test_a_signed_number_gets_no_apostrophe(tmp_path: Path) -> None:
    keys = ["-007", "+1.5", "-1+2", "+x"]
    data = written(tmp_path / "t.csv", {"key": keys, "x": range(4), "y": ["+1", "-1"] * 2})
    flags = ["--task", "classification", "--ignore", "key", "--epochs", 1]
    output(TRAIN, "--data", data, "--target", "y", *flags, "--out", tmp_path / "run")
    rows = predicted(tmp_path / "run", data, "--key", "key")
    assert [row["key"] for row in rows] == ["-007", "+1.5", "'-1+2", "'+x"]
    assert {row["prediction"] for row in rows} <= {"+1", "-1"}


def test_an_archive_may_hold_text_beside_its_data(tmp_path: Path) -> None:
    data, run = tmp_path / "set.npz", tmp_path / "run"
    np.savez(data, x=np.arange(8.0), y=np.arange(8) // 4, labels=["low", "high"], notes={"a": 1})
    output(TRAIN, "--data", data, "--out", run)
    assert len(predicted(run, data)) == 8 and "Confusion" in output(TRAIN, "evaluate", run, data)


def test_a_rare_class_is_not_hidden_by_accuracy(tmp_path: Path) -> None:
    draws = np.random.default_rng(0)
    y = draws.random(6000) < 0.008
    data = written(tmp_path / "t.csv", {"x": draws.normal(size=6000) + 1.5 * y, "y": y})
    arguments = [
        "--data",
        data,
        "--target",
        "y",
        "--model",
        "linear",
        "--optimizer",
        "adam",
        "--overwrite",
        "--out",
        tmp_path / "run",
    ]
    assert "--class-weight balanced" in output(TRAIN, *arguments)
    assert "no better than a constant" in output(TRAIN, "evaluate", tmp_path / "run", data)
    output(TRAIN, *arguments, "--class-weight", "balanced")
    said = output(TRAIN, "evaluate", tmp_path / "run", data)
    assert "no better" not in said

    rows = predicted(tmp_path / "run", data)
    guess = np.array([row["prediction"] == "True" for row in rows])
    chance = np.abs(np.array([float(row["probability"]) for row in rows]) - ~guess)
    balanced = 50 * (guess[y].mean() + (~guess[~y]).mean())
    assert score_in(said, "balanced accuracy") == pytest.approx([balanced, 50], abs=0.006)
    area = (chance[y, None] > chance[~y]).mean()
    assert score_in(said, "AUC") == pytest.approx([area, 0.5], abs=1e-4)
    assert re.search(rf"^True +{(y & ~guess).sum()} +{(y & guess).sum()}$", said, re.M)


def test_the_best_epoch_is_kept_and_used(tmp_path: Path) -> None:
    draws = np.random.default_rng(0).normal(size=(9, 120))
    y = 5 * draws[0] + 5 * draws[8]
    data = written(tmp_path / "t.csv", {f"x{k}": draws[k] for k in range(8)} | {"y": y})
    arguments = ["--data", data, "--target", "y", "--val-fraction", 0.3, "--lr", 0.005]
    arguments += ["--schedule", "none"]
    assert "Stopped early" in output(TRAIN, *arguments, "--patience", 8, "--out", tmp_path / "long")
    losses = [line["val_loss"] for line in metrics(tmp_path / "long")]
    best = int(np.argmin(losses)) + 1
    assert len(losses) == best + 8
    output(TRAIN, *arguments, "--epochs", best, "--out", tmp_path / "short")
    rows = predicted(tmp_path / "long", data)
    assert rows == predicted(tmp_path / "short", data)
    output(TRAIN, "--resume", "--epochs", best + 8, "--out", tmp_path / "short")
    assert metrics(tmp_path / "short") == metrics(tmp_path / "long")

    errors = np.array([float(row["prediction"]) for row in rows]) - y
    said = output(TRAIN, "evaluate", tmp_path / "long", data)
    assert score_in(said, "RMSE")[0] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)
    assert score_in(said, "MAE")[0] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert score_in(said, "R²") == pytest.approx([1 - np.mean(errors**2) / y.var(), 0], abs=0.02)


@pytest.mark.parametrize("schedule", ["none", "cosine", "onecycle", "plateau"])
def test_a_run_that_diverged_resumes_at_a_smaller_rate(tmp_path: Path, schedule: str) -> None:
    data = written(tmp_path / "t.csv", {"x": np.sin(range(900)), "y": np.sin(range(900))})
    arguments = [
        "--data",
        data,
        "--target",
        "y",
        "--optimizer",
        "sgd",
        "--schedule",
        schedule,
        "--epochs",
        3,
    ]
    assert "smaller --lr" in refusal(TRAIN, *arguments, "--lr", 1e4, "--out", tmp_path / "a")
    output(TRAIN, "--resume", "--lr", 0.01, "--out", tmp_path / "a")
    output(TRAIN, *arguments, "--lr", 0.01, "--out", tmp_path / "b")
    assert metrics(tmp_path / "a") == [
        pytest.approx(line, rel=1e-3) for line in metrics(tmp_path / "b")
    ]


def test_the_last_run_is_found_past_a_deleted_one(orders: Path) -> None:
    def train(*arguments: object) -> None:
        subprocess.run(command(TRAIN, *arguments), cwd=orders.parent, check=True)

    for _ in range(2):
        train("--data", orders, "--target", "late", "--epochs", 1)
    shutil.rmtree(orders.parent / "runs/1")
    train("--resume", "--epochs", 2)
    assert [each.name for each in (orders.parent / "runs").iterdir()] == ["2"]
    assert len(metrics(orders.parent / "runs/2")) == 2


@pytest.mark.parametrize(
    ("table", "runs"),
    [
        ("v2/reel-train/parcels.csv", ["run", "tuned"]),
        ("v3/reel-train/stamps.csv", ["run", "tuned"]),
        ("v3/amounts/orders.csv", ["run"]),
    ],
)
def test_a_stored_run_predicts_and_resumes(tmp_path: Path, table: str, runs: list[str]) -> None:
    kept = Path(shutil.copytree((FIXTURES / table).parent, tmp_path / "kept"))
    data = kept / Path(table).name
    for run in runs:
        wanted = csv.DictReader((kept / f"{run}.csv").read_text().splitlines())
        assert [
            (row["prediction"], float(row["probability"])) for row in predicted(kept / run, data)
        ] == [
            (row["prediction"], pytest.approx(float(row["probability"]), rel=1e-4))
            for row in wanted
        ]
        done = len(metrics(kept / run))
        said = output(TRAIN, "--resume", "--data", data, "--epochs", 6, "--out", kept / run)
        assert f"Resuming after epoch {done}" in said and done < len(metrics(kept / run)) == 6


def test_trials_give_a_noisy_table_a_short_run_and_a_clean_one_a_long_run(tmp_path: Path) -> None:
    draws = np.random.default_rng(0)
    columns = {f"x{k}": draws.normal(size=400) for k in range(8)}
    clean = {"x0": columns["x0"], "y": np.sin(3 * columns["x0"])}
    noisy = {**columns, "y": columns["x0"] + 2 * draws.normal(size=400)}
    lines = {}
    for name, table in (("clean", clean), ("noisy", noisy)):
        data = written(tmp_path / f"{name}.csv", table)
        output(TRAIN, "--data", data, "--target", "y", "--out", tmp_path / name)
        lines[name] = metrics(tmp_path / name)
    assert len(lines["clean"]) == 200 and lines["clean"][-1]["test_rmse"] < 0.15
    assert len(lines["noisy"]) < 30 and lines["noisy"][-1]["test_rmse"] < 2.3

    # The trials leave no trace in the run itself.
    arguments = ["--data", tmp_path / "noisy.csv", "--target", "y", "--out", tmp_path / "given"]
    output(TRAIN, *arguments, "--epochs", len(lines["noisy"]))
    assert metrics(tmp_path / "given") == lines["noisy"]
