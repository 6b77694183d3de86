"""Jobs of several ranks on this machine, over shared memory and loopback alone."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs import command, metrics, output
from safetensors.numpy import load_file

MPIRUN = ["mpirun", "--oversubscribe", "--allow-run-as-root", "--mca", "pml", "ob1"]
MPIRUN += ["--mca", "btl", "self,vader", "--mca", "btl_vader_single_copy_mechanism", "none"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo", "--mca", "plm", "isolated"]


def launch(ranks: int, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    words = [*MPIRUN, "-n", str(ranks), *command(program, *arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=200)


def succeed(ranks: int, program: str, *arguments: object) -> str:
    run = launch(ranks, program, *arguments)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def weights(run: Path) -> np.ndarray:
    tensors = load_file(run / "checkpoint.safetensors")
    return np.concatenate([tensors[n].ravel() for n in sorted(tensors) if n.startswith("model.")])


@pytest.fixture
def recipe(tmp_path: Path) -> list[object]:
    """101 training rows, so that batches of 25 leave uneven shards and empty ones."""
    x = np.random.default_rng(0).normal(size=(126, 4))
    np.savez(tmp_path / "data.npz", x=x, y=np.sin(x.sum(axis=1)))
    return ["--data", tmp_path / "data.npz", "--dtype", "f64", "--batch-size", 25, "--threads", 1]


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_library(ranks: int) -> None:
    assert succeed(ranks, "reel-mpi-tests").count("[  PASSED  ]") == ranks


def test_the_example() -> None:
    assert succeed(2, "data_parallel").count("accuracy") == 1


@pytest.mark.parametrize(
    ("case", "message"),
    [("OneRankThrows", "rank 1: matmul: inner sizes differ"), ("OneRankEndsEarly", "has ended")],
)
def test_trouble_on_one_rank_ends_the_job_with_its_message(case: str, message: str) -> None:
    flags = ["--gtest_also_run_disabled_tests", "--gtest_catch_exceptions=0"]
    run = launch(3, "reel-mpi-tests", *flags, f"--gtest_filter=*.{case}")
    assert run.returncode == 1
    assert message in run.stderr


@pytest.mark.parametrize("case", ["WithNoThreads", "Funneled", "Serialized"])
def test_the_thread_level_of_a_program_that_starts_mpi(case: str) -> None:
    flags = ["--gtest_also_run_disabled_tests", f"--gtest_filter=DISABLED_OwnStart.{case}*"]
    run = launch(2, "reel-mpi-tests", "--gtest_color=no", *flags)
    assert run.stdout.count("[  PASSED  ] 1 test") == 2, run.stdout + run.stderr
    assert run.stderr.count("CPU kernels run on one") == (case == "WithNoThreads")


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_training_matches_one_process(
    tmp_path: Path, recipe: list[object], ranks: int, optimizer: str
) -> None:
    recipe += ["--optimizer", optimizer, "--weight-decay", 0.1, "--epochs", 2]
    recipe += ["--model", "linear" if optimizer == "lbfgs" else "mlp"]
    alone, together = tmp_path / "alone", tmp_path / "together"
    output("reel-train", *recipe, "--out", alone)
    said = succeed(ranks, "reel-train", "--distributed", *recipe, "--out", together)
    assert said.count("epoch 2/2: train") == 1
    # L-BFGS runs to each batch's minimum, which rounding places only to about sqrt(epsilon).
    tolerance = 1e-6 if optimizer == "lbfgs" else 1e-12
    np.testing.assert_allclose(weights(together), weights(alone), rtol=0, atol=tolerance)
    assert metrics(together)[-1] == pytest.approx(metrics(alone)[-1], rel=tolerance)


def test_a_run_resumes_to_the_same_bits(tmp_path: Path, recipe: list[object]) -> None:
    model = tmp_path / "model.json"
    hidden = '{"type": "Linear", "out_features": 8}, "BatchNorm1d", "Dropout"'
    model.write_text(f'{{"layers": [{hidden}, "Linear"]}}')
    start = ["reel-train", "--distributed", *recipe, "--model", model]
    succeed(2, *start, "--epochs", 3, "--out", tmp_path / "whole")
    succeed(2, *start, "--epochs", 1, "--out", tmp_path / "parts")
    refused = launch(2, *start, "--out", tmp_path / "parts")
    assert refused.returncode == 1
    assert "holds a run already" in refused.stderr
    succeed(2, *start, "--epochs", 3, "--out", tmp_path / "parts", "--resume")
    np.testing.assert_array_equal(weights(tmp_path / "parts"), weights(tmp_path / "whole"))
