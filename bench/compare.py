"""Runs reel and its peers in turn, and prints how many times faster reel is."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import chart

PEERS = Path(__file__).with_name("peers")
OWN = ["reel-eager", "reel-compiled"]
Times = dict[tuple[str, str], float]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reel", required=True, help="the reel-bench program")
    parser.add_argument("--libtorch", help="the libtorch_peer program")
    parser.add_argument("--peer", nargs="+", default=["libtorch", "torch-eager", "jax-jit"])
    parser.add_argument("--rounds", type=int, default=3, help="runs of each; the best counts")
    parser.add_argument("--workload", nargs="+", default=[])
    parser.add_argument("--threads", default="1")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", default="1")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    return parser.parse_args()


def command_of(peer: str, args: argparse.Namespace) -> list[str]:
    options = ["--threads", args.threads, "--device", args.device, "--seconds", args.seconds]
    if args.workload:
        options += ["--workload", *args.workload]
    if peer.startswith("reel"):
        return [args.reel, "--peer", peer, *options]
    if peer == "libtorch":
        return [args.libtorch, *options]
    return [sys.executable, str(PEERS / "peers.py"), "--peer", peer, *options]


def measure(peers: list[str], args: argparse.Namespace) -> Times:
    """The lowest median of each workload and peer, in microseconds."""
    best: Times = {}
    for round_number in range(args.rounds):
        for peer in peers:
            print(f"round {round_number + 1} of {args.rounds}: {peer}", file=sys.stderr)
            run = subprocess.run(command_of(peer, args), capture_output=True, text=True)
            if run.returncode != 0:
                sys.exit(f"{peer} failed, or a check disagrees:\n{run.stderr}")
            for line in map(json.loads, run.stdout.splitlines()):
                key = line["workload"], peer
                best[key] = min(line["median_us"], best.get(key, float("inf")))
    return best


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |")


def main() -> None:
    args = parse_args()
    peers = [*OWN, *args.peer]
    best = measure(peers, args)
    header = ["Workload", *peers, f"{args.peer[0]} ÷ eager", "fastest peer ÷ compiled"]
    print_row(header)
    print_row(["---"] * len(header))
    gains = {}
    for workload in dict.fromkeys(name for name, _ in best):
        times = {peer: best[workload, peer] for peer in peers if (workload, peer) in best}
        cells = [f"{times[peer]:,.1f}" if peer in times else "skipped" for peer in peers]
        if args.peer[0] not in times:
            print_row([f"`{workload}`", *cells, "", ""])
            continue
        first, fastest = times[args.peer[0]], min(times[peer] for peer in times if peer not in OWN)
        eager, compiled = (times[peer] for peer in OWN)
        print_row([f"`{workload}`", *cells, f"{first / eager:.2f}", f"{fastest / compiled:.2f}"])
        gains[workload] = first / eager, fastest / compiled
    if args.chart:
        labels = f"eager, over {args.peer[0]}", "compiled, over the fastest peer"
        args.chart.write_text(chart.bars(gains, labels), encoding="utf-8")


if __name__ == "__main__":
    main()
