"""Runs reel and its peers in turn, and prints how many times faster reel is."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import chart

PEERS = Path(__file__).with_name("peers")
OWN = ["reel-eager", "reel-compiled"]
# Every form that runs on a CPU, so that the fastest peer is the fastest there is. Eager reel is
# compared with the first.
ALL_PEERS = ["libtorch", "torch-eager", "torch-compile", "jax-jit", "jax-while"]
Times = dict[tuple[str, str], float]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reel", required=True, help="the reel-bench program")
    parser.add_argument("--libtorch", help="the libtorch_peer program")
    parser.add_argument("--peer", nargs="+", default=ALL_PEERS)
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


def report(best: Times, peers: list[str], chart_file: Path | None) -> None:
    """Prints the table, and draws its ratios."""
    columns, first = [*OWN, *peers], peers[0]
    header = ["Workload", *columns, f"{first} ÷ eager", "fastest peer ÷ compiled"]
    print_row(header)
    print_row(["---"] * len(header))
    gains = {}
    for workload in dict.fromkeys(name for name, _ in best):
        times = {each: best[workload, each] for each in columns if (workload, each) in best}
        cells = [f"{times[each]:,.1f}" if each in times else "skipped" for each in columns]
        fastest = min((each for each in peers if each in times), key=times.__getitem__, default="")
        eager = times[first] / times["reel-eager"] if first in times else None
        compiled = times[fastest] / times["reel-compiled"] if fastest else None
        cells += [
            f"{eager:.2f}" if eager else "",
            f"{compiled:.2f} ({fastest})" if compiled else "",
        ]
        print_row([f"`{workload}`", *cells])
        if eager and compiled:
            gains[workload] = chart.Gain(eager), chart.Gain(compiled, fastest)
    if chart_file:
        labels = f"eager, over {first}", "compiled, over the fastest peer"
        chart_file.write_text(chart.bars(gains, labels), encoding="utf-8")


def main() -> None:
    args = parse_args()
    report(measure([*OWN, *args.peer], args), args.peer, args.chart)


if __name__ == "__main__":
    main()
