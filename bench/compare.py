"""Runs reel and its peers in turn, and prints how many times faster reel is."""

import argparse
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import chart

PEERS = Path(__file__).with_name("peers")
# reel-compiled is compile with {.fixed = true}, which is the contract of jax.jit, and reel-checked
# is its default.
OWN = ["reel-eager", "reel-compiled", "reel-checked"]
STANDALONE = ["reel-realtime", "reel-source"]  # which only the small networks have
BY_HAND = "hand"  # with gradients written out, so a floor and no peer
NATIVE = ["adept", "cppad", "eigen", "ceres-qr", "ceres-sparse", "ceres-tiny", "liblbfgs", BY_HAND]
SCIENCE = {
    "diffrax": ["ode_gradient", "neural_ode"],
    "optimistix": ["pixel_fits"],
    "jax-while": ["pixel_fits"],
    "scipy": ["bratu"],
    "ipopt": ["collocation"],
    "jax-ffi": ["custom_rollout"],
}
# Every form that runs on a CPU, so that the fastest peer is the fastest there is.
ALL_PEERS = [
    *["libtorch", "torch-eager", "torch-compile", "jax-jit", "jax-while", "jax-native"],
    *["onnxruntime", "openvino"],
    *NATIVE,
    *(peer for peer in SCIENCE if peer != "jax-while"),
]
WORKLOADS = list(json.loads((PEERS / "checks.json").read_text()))
NATIVE_WORKLOADS = list(json.loads((PEERS.with_name("native") / "checks.json").read_text()))
JOBS = ["pinn_jacobian", "dp_sgd", "rollout", "trust_region", "resnet18", "decode"]
SCIENCE_WORKLOADS = list(json.loads((PEERS / "science/checks.json").read_text()))
WITHOUT_PEER = ["lstm", "lstm_sample"]
Times = dict[tuple[str, str], float]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reel", required=True, help="the reel-bench program")
    parser.add_argument("--libtorch", help="the libtorch_peer program")
    parser.add_argument("--native", type=Path, help="the folder of the native peers' programs")
    parser.add_argument("--peer", nargs="+", default=ALL_PEERS)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each; the best counts")
    parser.add_argument("--workload", nargs="+", help="by default, all")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", default="1")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    args = parser.parse_args()
    cpu_only = [*JOBS, *NATIVE_WORKLOADS, *SCIENCE_WORKLOADS, *WITHOUT_PEER]
    args.workload = args.workload or [*WORKLOADS, *(cpu_only if args.device == "cpu" else [])]
    return args


def commands_of(peer: str, args: argparse.Namespace) -> list[list[str]]:
    """One for each of the peer's programs that has some of the workloads."""
    options = ["--threads", args.threads, "--device", args.device]
    programs: list[tuple[list[str], list[str]]] = []
    if peer in OWN + STANDALONE:
        programs = [([args.reel, "--peer", peer, *options], args.workload)]
    elif peer == "libtorch":
        programs = [([args.libtorch, *options], WORKLOADS)]
    elif peer == "openvino":
        script = str(PEERS / "bf16_peer.py")
        programs = [([sys.executable, script, "--peer", peer, *options], ["resnet18"])]
    elif peer in NATIVE:
        pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
        if args.device == "cpu":
            program = [*pinned, str(args.native / f"peer-{peer.split('-')[0]}")]
            programs = [([*program, "--peer", peer] if "-" in peer else program, args.workload)]
    elif peer not in SCIENCE or peer == "jax-while":
        options += ["--peer", peer]
        if peer not in ("jax-native", "onnxruntime"):
            programs += [([sys.executable, str(PEERS / "peers.py"), *options], WORKLOADS)]
        if peer not in ("jax-while", "torch-cudagraph") and args.device == "cpu":
            programs += [([sys.executable, str(PEERS / "jobs/peers.py"), *options], JOBS)]
    if peer in SCIENCE and args.device == "cpu":
        script = str(PEERS / "science/peers.py")
        programs += [([sys.executable, script, "--peer", peer], SCIENCE[peer])]
    return [
        [*program, "--seconds", args.seconds, "--workload", *chosen]
        for program, known in programs
        if (chosen := [name for name in args.workload if name in known])
    ]


def run_into(best: Times, peer: str, command: list[str]) -> list[str]:
    """Gives the workloads that fail or miss their check. Those after one of them still run."""
    start = command.index("--workload") + 1
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0 and len(command) > start + 1:
        alone = ([*command[:start], name] for name in command[start:])
        return [name for each in alone for name in run_into(best, peer, each)]
    if run.returncode != 0:
        print(f"{peer} failed, or a check disagrees:\n{run.stderr}", file=sys.stderr)
        return [command[start]]
    for line in map(json.loads, run.stdout.splitlines()):
        key = line["workload"], peer
        best[key] = min(line["median_us"], best.get(key, float("inf")))
    return []


def measure(peers: list[str], args: argparse.Namespace) -> tuple[Times, set[tuple[str, str]]]:
    """The lowest median of each workload and peer, in microseconds, and those that have failed."""
    best: Times = {}
    failed = set()
    for round_number, peer in itertools.product(range(args.rounds), peers):
        print(f"round {round_number + 1} of {args.rounds}: {peer}", file=sys.stderr)
        for command in commands_of(peer, args):
            failed |= {(name, peer) for name in run_into(best, peer, command)}
    return {key: time for key, time in best.items() if key not in failed}, failed


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |")


def written(microseconds: float) -> str:
    decimals = sum(microseconds < bound for bound in (1, 10, 100))
    return f"{microseconds:,.{decimals}f}"


def report(best: Times, peers: list[str], chart_file: Path | None) -> None:
    """Prints the table and then the times that it has no column for, and draws its last column."""
    header = ["Workload", *OWN, "Peers, the fastest first", "Fastest ÷ compiled"]
    print_row(header)
    print_row(["---"] * len(header))
    gains, others = {}, []
    for workload in dict.fromkeys(name for name, _ in best):
        times = {peer: time for (name, peer), time in best.items() if name == workload}
        rivals = sorted((times.keys() & peers) - {BY_HAND}, key=times.__getitem__)
        if rivals and "reel-compiled" in times:
            gains[workload] = chart.Gain(times[rivals[0]] / times["reel-compiled"], rivals[0])
        print_row(
            [
                f"`{workload}`",
                *(written(times[each]) if each in times else "" for each in OWN),
                "; ".join(f"{each} {written(times[each])}" for each in rivals),
                f"{gains[workload].ratio:.2f}" if workload in gains else "",
            ]
        )
        rest = [each for each in [*STANDALONE, BY_HAND] if each in times]
        others += [f"{workload}: {each} {written(times[each])}" for each in rest]
    print("", *others, sep="\n")
    if chart_file:
        chart_file.write_text(chart.bars(gains), encoding="utf-8")


def main() -> None:
    args = parse_args()
    standalone = STANDALONE if args.device == "cpu" else []
    best, failed = measure([*OWN, *standalone, *args.peer], args)
    report(best, args.peer, args.chart)
    if failed:
        sys.exit("\n".join(f"{name}: FAILED on {peer}" for name, peer in sorted(failed)))


if __name__ == "__main__":
    main()
