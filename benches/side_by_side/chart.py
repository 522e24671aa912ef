"""A bar for each workload: ringmill with syncing against Kafka without, as SVG."""

import math
from collections.abc import Sequence
from html import escape

from side_by_side.report import Measurement
from side_by_side.workloads import RATES

WIDTH, ROW, TOP = 760, 28, 52
BASELINE_X, DOUBLING = 440, 56
BAR_MAX = 230


def advantage(measurement: Measurement) -> float:
    """Above 1 where ringmill does better, whether more or less is better."""
    ratio = measurement.ratio or 1
    return ratio if measurement.name.endswith(RATES) else 1 / ratio


def bar(row: int, measurement: Measurement) -> str:
    times = advantage(measurement)
    length = min(abs(math.log2(times)) * DOUBLING, BAR_MAX)
    top = TOP + row * ROW
    x, colour, words = (
        (BASELINE_X, "#0072b2", f"{times:.1f}x better")
        if times >= 1
        else (BASELINE_X - length, "#d55e00", f"{1 / times:.1f}x worse")
    )
    if measurement.is_within_noise:
        colour, words = "#999999", "within noise"
    return (
        f'<text x="12" y="{top + 15}">{escape(measurement.name)}</text>'
        f'<rect x="{x:.0f}" y="{top}" width="{length:.0f}" height="20" fill="{colour}"/>'
        f'<text x="{x + length + 6:.0f}" y="{top + 15}">{words}</text>'
    )


def render(measurements: Sequence[Measurement]) -> str:
    height = TOP + len(measurements) * ROW + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
        f' width="{WIDTH}" font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="26" font-weight="bold">'
        "ringmill with fsync against Kafka without (logarithmic scale)</text>",
        *(bar(row, measurement) for row, measurement in enumerate(measurements)),
        f'<path d="M{BASELINE_X} {TOP - 6}V{height - 8}" stroke="#444"/>',
        "</svg>\n",
    ]
    return "\n".join(lines)
