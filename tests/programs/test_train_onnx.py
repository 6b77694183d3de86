"""reel-train export, and fine-tuning with --model FILE.onnx."""

import csv
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper
from programs import metrics, output, refusal

TRAIN = "reel-train"


def exported(run: Path, x: np.ndarray) -> np.ndarray:
    path = run.with_suffix(".onnx")
    output(TRAIN, "export", run, "--out", path)
    onnx.checker.check_model(path, full_check=True)
    [y] = onnxruntime.InferenceSession(path).run(None, {"input0": x.astype(np.float32)})
    return y


def predicted(run: Path, data: Path, column: str) -> np.ndarray:
    rows = csv.DictReader(output(TRAIN, "predict", run, data).splitlines())
    return np.array([float(row[column]) for row in rows])


def test_images_go_in_unscaled_and_the_export_trains_on(tmp_path: Path) -> None:
    labels = np.arange(200) % 3
    images = np.random.default_rng(0).integers(0, 99, (200, 1, 8, 8), dtype=np.uint8)
    images[np.arange(200), 0, labels] += 150
    data, run = tmp_path / "set.npz", tmp_path / "run"
    np.savez(data, x=images, y=labels)
    output(TRAIN, "--data", data, "--model", "cnn", "--epochs", 20, "--out", run)
    chances = np.exp(exported(run, images))
    best = chances.max(1) / chances.sum(1)
    assert best == pytest.approx(predicted(run, data, "probability"), rel=1e-4)
    assert "--overwrite" in refusal(TRAIN, "export", run, "--out", tmp_path / "run.onnx")

    np.savez(data, x=images[labels > 0], y=labels[labels > 0])
    tuned = tmp_path / "tuned"
    output(TRAIN, "--data", data, "--model", tmp_path / "run.onnx", "--epochs", 1, "--out", tuned)
    assert metrics(tuned)[0]["train_loss"] < 2 * metrics(run)[-1]["train_loss"]
    (tmp_path / "run.onnx").unlink()
    output(TRAIN, "--resume", "--epochs", 2, "--out", tuned)
    assert exported(tuned, images).argmax(1).tolist() == labels.tolist()


def test_a_table_is_encoded_inside(tmp_path: Path) -> None:
    draws = np.random.default_rng(0)
    kinds, days = draws.choice(["a", "b"], 300), draws.integers(19000, 19900, 300)
    sizes = np.where(draws.random(300) < 0.1, np.nan, np.exp(8 * draws.normal(size=300)))
    prices = 1000 + 50 * (kinds == "a") + days - 19000
    data, run = tmp_path / "table.csv", tmp_path / "run"
    rows = zip(kinds, np.datetime64("1970-01-01") + days, sizes, prices, strict=True)
    data.write_text(
        "kind,day,size,price\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    )
    output(TRAIN, "--data", data, "--target", "price", "--out", run)
    output(TRAIN, "export", run, "--out", tmp_path / "net.onnx")
    notes = {
        each.key: json.loads(each.value) for each in onnx.load(tmp_path / "net.onnx").metadata_props
    }
    assert notes["reel-train.columns"] == ["kind", "day", "size"]
    places = list(map(notes["reel-train.table"]["columns"][0]["categories"].index, kinds))
    x = np.stack([places, days, sizes], 1)
    assert exported(run, x)[:, 0] == pytest.approx(predicted(run, data, "prediction"), rel=1e-5)

    tuned = tmp_path / "tuned"
    method = ["--model", tmp_path / "net.onnx", "--lr", 1e-5, "--epochs", 1]
    output(TRAIN, "--data", data, "--target", "price", *method, "--out", tuned)
    assert metrics(tuned)[0]["test_rmse"] == pytest.approx(metrics(run)[-1]["test_rmse"], rel=0.1)
    assert exported(tuned, x)[:, 0] == pytest.approx(predicted(tuned, data, "prediction"), rel=1e-5)


def test_timestamps_go_in_and_come_out_in_f64(tmp_path: Path) -> None:
    data, run, net = tmp_path / "table.csv", tmp_path / "run", tmp_path / "net.onnx"
    stamps = 1.7e9 + np.random.default_rng(0).uniform(0, 60, 200)
    data.write_text("start,end\n" + "".join(f"{t},{2 * t - 1.7e9}\n" for t in stamps))
    arguments = ["--data", data, "--target", "end"]
    output(TRAIN, *arguments, "--epochs", 30, "--out", run)
    for source in (run, tmp_path / "tuned"):
        if source != run:
            output(TRAIN, *arguments, "--model", net, "--lr", 1e-5, "--epochs", 1, "--out", source)
        output(TRAIN, "export", source, "--out", net, "--overwrite")
        [ends] = onnxruntime.InferenceSession(net).run(None, {"input0": stamps[:, None]})
        assert ends[:, 0] == pytest.approx(predicted(source, data, "prediction"), rel=0, abs=0.01)
        assert ends[:, 0] == pytest.approx(2 * stamps - 1.7e9, rel=0, abs=10)


def foreign(path: Path, batch: str = "N") -> Path:
    """It tells which of four pixels is the brightest, from pixels of 0 to 1."""
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17]>
        net (float[{batch}, 4] pixels) => (float[{batch}, 4] chances) {{
            a = Gemm(pixels, weight, bias) b = Tanh(a) c = MatMul(b, last)
            chances = Softmax(c) }}""")
    weights = {"weight": 4 * np.eye(4), "bias": np.full(4, -2), "last": 3 * np.eye(4)}
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


@pytest.mark.parametrize("classes", [4, 2])
def test_a_foreign_model_gets_the_scaling_that_suits_it(tmp_path: Path, classes: int) -> None:
    labels = 3 - np.arange(80) % classes
    images = np.uint8(10 + 240 * np.eye(4)[labels]).reshape(-1, 2, 2)
    data, run = tmp_path / "set.npz", tmp_path / "run"
    np.savez(data, x=images, y=labels)
    arguments = ["--data", data, "--model", foreign(tmp_path / "net.onnx"), "--out", run]
    assert "Scaling: unit" in output(TRAIN, *arguments, "--scaling", "unit", "--epochs", 1)
    assert metrics(run)[0]["train_loss"] < 0.02
    assert "Scaling: none" not in output(TRAIN, *arguments, "--overwrite", "--epochs", 1)
    (tmp_path / "weights").unlink()
    assert predicted(run, data, "prediction").tolist() == labels.tolist()
    exported(run, images[:, None])
    assert {"weight", "bias", "last"} <= {
        each.name for each in onnx.load(tmp_path / "run.onnx").graph.initializer
    }


def test_names_what_does_not_fit(tmp_path: Path) -> None:
    np.savez(tmp_path / "set.npz", x=np.eye(5), y=np.arange(5))
    arguments = ["--data", tmp_path / "set.npz", "--out", tmp_path / "run", "--model"]
    assert "4], got [2, 5]" in refusal(TRAIN, *arguments, foreign(tmp_path / "net.onnx"))
    assert "dynamic first axis" in refusal(TRAIN, *arguments, foreign(tmp_path / "one.onnx", "1"))


def test_a_header_predicts_and_keeps_names_as_text(tmp_path: Path) -> None:
    names = ['say "hi" */ ??/', "back\\slash %s", "caf\u00e9"]
    sizes = np.random.default_rng(0).normal(size=90)
    data, run = tmp_path / "table.csv", tmp_path / "run"
    with data.open("w", newline="", encoding="utf-8") as file:
        rows = [(size, "xy"[k % 2], names[k % 2 + (size > 0)]) for k, size in enumerate(sizes)]
        csv.writer(file).writerows([("size\\", "kind", "label"), *rows])
    output(TRAIN, "--data", data, "--target", "label", "--epochs", 50, "--out", run)
    output(TRAIN, "export", run, "--out", tmp_path / "2-net.h")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "2-net.h"
        int main(void) {
          static model2_net_state state;
          float values[model2_net_input0_size], logits[model2_net_output0_size];
          char kind[2];
          model2_net_reset(&state);
          puts(model2_net_column_name(0));
          while (scanf("%f %1s", values, kind) == 2) {
            int best = 0;
            values[1] = strcmp(model2_net_column1_category(0), kind) != 0;
            if (model2_net_run(&state, values, logits)) return 1;
            for (int k = 1; model2_net_class_name(k); ++k)
              best = logits[k] > logits[best] ? k : best;
            puts(model2_net_class_name(best));
          }
          return 0;
        }
    """)
    build = ["cc", "-std=c99", "-Wall", "-Werror", "main.c", "-o", "main", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    given = "".join(f"{size} {kind}\n" for size, kind, _ in rows)
    printed = subprocess.check_output(tmp_path / "main", input=given, encoding="utf-8")
    wanted = csv.DictReader(output(TRAIN, "predict", run, data).splitlines())
    assert printed.splitlines() == ["size\\", *(row["prediction"] for row in wanted)]
    assert set(names) < set(printed.splitlines())
