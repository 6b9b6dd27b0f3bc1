"""A measured figure, as a table row and as a bar of the chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from statistics import median

from load import Run


@dataclass
class Figure:
    name: str
    samples: Sequence[float]
    digits: int = 2
    bar: str | None = None

    def row(self) -> str:
        middle, low, high = (f"{pick(self.samples):,.{self.digits}f}" for pick in (median, min, max))
        return f"| {self.name} | {middle} | {f'{low}–{high}' if len(self.samples) > 1 else ''} |"


def ratio(name: str, ours: list[Run], theirs: list[Run], of: str = "rps", bar: str | None = None) -> Figure:
    """Round by round, so that each ratio compares neighbours in time."""
    return Figure(name, [getattr(a, of) / getattr(b, of) for a, b in zip(ours, theirs, strict=True)], bar=bar)


def chart(figures: list[Figure]) -> str:
    bars = [figure for figure in figures if figure.bar]
    left, top, step = 290, 62, 38
    scale, bottom = 380 / max(1, *(max(bar.samples) for bar in bars)), top + step * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{bottom + 36}" '
        'font-family="sans-serif" font-size="14" fill="#1f2933">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="16" y="26" font-weight="bold">idemtoken\'s throughput ÷ a peer\'s, on issue+consume pairs</text>',
        '<text x="16" y="46" fill="#616e7c">Bars are medians. Lines span the rounds.</text>',
    ]
    for index, bar in enumerate(bars):
        y, middle = top + step * index, median(bar.samples)
        low, high = (left + scale * pick(bar.samples) for pick in (min, max))
        parts += [
            f'<text x="{left - 10}" y="{y + 18}" text-anchor="end">{escape(bar.bar or "")}</text>',
            f'<rect x="{left}" y="{y}" width="{scale * middle:.0f}" height="26" rx="3" fill="#5bb5a2"/>',
            f'<path d="M{low:.0f} {y + 13}H{high:.0f}" stroke="#1f2933" stroke-width="2"/>',
            f'<text x="{high + 8:.0f}" y="{y + 18}" font-weight="bold">{middle:.2f}×</text>',
        ]
    parts += [
        f'<path d="M{left + scale:.0f} {top - 6}V{bottom}" stroke="#1f2933" stroke-dasharray="4 3"/>',
        f'<text x="{left + scale:.0f}" y="{bottom + 18}" text-anchor="middle">the peer</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
