"""A measured figure, as a table row and as a point of the chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from load import Run


@dataclass
class Point:
    panel: str
    line: str
    connections: int


@dataclass
class Figure:
    name: str
    samples: Sequence[float]
    digits: int = 2
    point: Point | None = None

    def row(self) -> str:
        middle, low, high = (f"{pick(self.samples):,.{self.digits}f}" for pick in (median, min, max))
        return f"| {self.name} | {middle} | {f'{low}–{high}' if len(self.samples) > 1 else ''} |"


def ratio(name: str, ours: list[Run], theirs: list[Run], of: str = "rps") -> Figure:
    """Round by round, so that each ratio compares neighbours in time."""
    return Figure(name, [getattr(a, of) / getattr(b, of) for a, b in zip(ours, theirs, strict=True)])
