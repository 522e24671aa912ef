"""A bar for each workload: ringmill with syncing against Kafka without, as SVG."""

import math
from collections.abc import Sequence
from html import escape

from side_by_side.report import Figure
from side_by_side.workloads import RATES

WIDTH, ROW, TOP = 760, 28, 52
PAR_X, DOUBLING = 440, 56
BAR_MAX = 230


def advantage(figure: Figure) -> float:
    """Above 1 where ringmill does better, whichever way the figure runs."""
    ratio = figure.ratio or 1
    return ratio if figure.name.endswith(RATES) else 1 / ratio


def bar(row: int, figure: Figure) -> str:
    times = advantage(figure)
    length = min(abs(math.log2(times)) * DOUBLING, BAR_MAX)
    top = TOP + row * ROW
    x, colour, words = (
        (PAR_X, "#0072b2", f"{times:.1f}x better")
        if times >= 1
        else (PAR_X - length, "#d55e00", f"{1 / times:.1f}x worse")
    )
    if figure.is_within_noise:
        colour, words = "#999999", "within noise"
    return (
        f'<text x="12" y="{top + 15}">{escape(figure.name)}</text>'
        f'<rect x="{x:.0f}" y="{top}" width="{length:.0f}" height="20" fill="{colour}"/>'
        f'<text x="{x + length + 6:.0f}" y="{top + 15}">{words}</text>'
    )


def render(figures: Sequence[Figure]) -> str:
    height = TOP + len(figures) * ROW + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
        f' width="{WIDTH}" font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="26" font-weight="bold">'
        "ringmill with fsync against Kafka without (logarithmic scale)</text>",
        *(bar(row, figure) for row, figure in enumerate(figures)),
        f'<path d="M{PAR_X} {TOP - 6}V{height - 8}" stroke="#444"/>',
        "</svg>\n",
    ]
    return "\n".join(lines)
