"""Draws speed ratios as an SVG chart: two bars for each workload, on a logarithmic axis."""

import math
from html import escape
from typing import NamedTuple

COLORS = "#8ab4dc", "#14508c"
LEFT, WIDTH, TOP, ROW = 125, 520, 52, 34


class Gain(NamedTuple):
    """A peer's time over reel's."""

    ratio: float
    peer: str = ""  # written beside the bar


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{color}"/>'


def bars(gains: dict[str, tuple[Gain | None, Gain]], labels: tuple[str, str]) -> str:
    """A bar starts at 1, which is a tie, so a loss points to the left."""
    ratios = [1.0, *(gain.ratio for pair in gains.values() for gain in pair if gain)]
    low, high, bottom = min(ratios), 1.5 * max(ratios), TOP + ROW * len(gains)

    def x_of(ratio: float) -> float:
        return LEFT + WIDTH * math.log(ratio / low) / math.log(high / low)

    width, height = LEFT + WIDTH + 25, bottom + 24
    parts = [box(0, 0, width, height, "white"), text(LEFT, 18, "How many times faster reel is")]
    for k, label in enumerate(labels):
        parts += [box(LEFT + 190 * k, 28, 12, 12, COLORS[k]), text(LEFT + 190 * k + 18, 38, label)]
    for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100):
        if low <= tick <= high:
            parts.append(box(x_of(tick), TOP - 4, 1, bottom - TOP, "#ddd"))
            parts.append(text(x_of(tick), bottom + 12, str(tick), "middle"))
    for row, (workload, pair) in enumerate(gains.items()):
        top = TOP + ROW * row
        parts.append(text(LEFT - 8, top + 17, workload, "end"))
        for k, gain in enumerate(pair):
            if not gain:
                continue
            ratio, peer = gain
            start, end = sorted([x_of(1), x_of(ratio)])
            parts.append(box(start, top + 13 * k, end - start, 12, COLORS[k]))
            caption = f"{ratio:.1f} ({peer})" if peer else f"{ratio:.1f}"
            parts.append(text(end + 4, top + 13 * k + 10, caption))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12">\n' + "\n".join(parts) + "\n</svg>\n"
    )
