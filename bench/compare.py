"""Runs reel and its peers in turn, and prints how many times faster reel is."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

PEERS = Path(__file__).with_name("peers")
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


def main() -> None:
    args = parse_args()
    best = measure(["reel-eager", *args.peer], args)
    print("| Workload | reel, µs | " + " | ".join(f"{peer} ÷ reel" for peer in args.peer) + " |")
    print("| --- " * (2 + len(args.peer)) + "|")
    for workload in dict.fromkeys(name for name, _ in best):
        own = best[workload, "reel-eager"]
        ratios = [
            f"{best[workload, peer] / own:.2f}" if (workload, peer) in best else "skipped"
            for peer in args.peer
        ]
        print(f"| `{workload}` | {own:.1f} | " + " | ".join(ratios) + " |")


if __name__ == "__main__":
    main()
