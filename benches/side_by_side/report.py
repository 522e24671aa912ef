"""Measurements, their targets, and the table and JSON that show them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import median


@dataclass(frozen=True)
class Measurement:
    """A target bounds the ratio where there is a baseline, and otherwise the median."""

    name: str
    samples: list[float]
    baseline: str = ""
    baseline_samples: list[float] = field(default_factory=list)
    at_least: float | None = None
    at_most: float | None = None
    # For a workload: which ringmill this is, and what besides the broker held it back.
    side: str = ""
    limited_by: list[str] = field(default_factory=list)

    @property
    def ratio(self) -> float | None:
        base = median(self.baseline_samples or [0])
        return median(self.samples) / base if base else None

    @property
    def met(self) -> bool | None:
        value = self.ratio if self.baseline else median(self.samples)
        if value is not None and self.at_least is not None:
            return value >= self.at_least
        if value is not None and self.at_most is not None:
            return value <= self.at_most
        return None

    @property
    def is_within_noise(self) -> bool:
        ours, theirs = self.samples, self.baseline_samples
        return min(ours) <= max(theirs) and min(theirs) <= max(ours)

    def as_json(self) -> dict[str, object]:
        return asdict(self) | {"median": median(self.samples), "ratio": self.ratio, "met": self.met}

    def cells(self) -> list[str]:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        times = "x" if self.baseline else ""
        return [
            self.name,
            spread(self.samples),
            f"{self.baseline} {spread(self.baseline_samples)}" if self.baseline else "",
            "" if self.ratio is None else f"{self.ratio:.2f}x",
            "".join(f"{words} {bound:.3g}{times}" for words, bound in bounds if bound is not None),
            {True: "met", False: "MISSED", None: ""}[self.met],
        ]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(samples: Sequence[float]) -> str:
    low, high = number(min(samples)), number(max(samples))
    return number(median(samples)) + ("" if low == high else f" ({low} to {high})")


def table(measurements: Sequence[Measurement]) -> str:
    head = ["Median (range)", "ringmill", "Against", "Ratio", "Target", "Result"]
    return markdown([head, *(measurement.cells() for measurement in measurements)])


def pairings_table(measurements: Sequence[Measurement]) -> str:
    """A row for each name. Each side is shown once, and each ratio where its pair is complete."""
    rows: dict[str, dict[str, str]] = {}
    for measurement in measurements:
        row = rows.setdefault(measurement.name, {"Median (range)": measurement.name})
        row.setdefault(measurement.side, spread(measurement.samples))
        row.setdefault(measurement.baseline, spread(measurement.baseline_samples))
        notes = [f"{limit}-bound" for limit in measurement.limited_by]
        notes += ["within noise"] if measurement.is_within_noise else []
        ratio = ", ".join([f"{measurement.ratio or 0:.2f}x", *notes])
        row[f"{measurement.side.split()[-1]} / {measurement.baseline.split()[-1]}"] = ratio
    return markdown(
        [list(next(iter(rows.values()))), *(list(row.values()) for row in rows.values())]
    )


def markdown(rows: list[list[str]]) -> str:
    """Aligned, so that it also reads as text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
