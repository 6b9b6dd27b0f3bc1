"""Throughput against connections, as an SVG with one panel for each set-up."""

from collections.abc import Iterator
from html import escape
from math import ceil, floor, log10
from statistics import median

from figures import Figure

COLUMNS, WIDTH, HEIGHT, TOP = 3, 310, 270, 56
# The plot inside a panel.
LEFT, RIGHT, UPPER, LOWER = 56, 286, 66, 226
# Ours comes first in each panel. The peer's line is dashed too, for those who cannot tell the colours apart.
STYLES = (("#0b7a66", "none"), ("#b4530a", "5 3"))
GREY = "#616e7c"

# For each count of connections, the rate of each round.
Line = dict[int, list[float]]


def chart(figures: list[Figure]) -> str:
    panels: dict[str, dict[str, Line]] = {}
    for figure in figures:
        if point := figure.point:
            panels.setdefault(point.panel, {}).setdefault(point.line, {})[point.connections] = list(figure.samples)
    width, height = COLUMNS * WIDTH, TOP + ceil(len(panels) / COLUMNS) * HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2933">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="16" y="26" font-size="15" font-weight="bold">Calls a second, by the callers\' connections</text>',
        f'<text x="16" y="46" fill="{GREY}">Higher is better. Points are medians, and bars span the rounds.</text>',
    ]
    for index, (title, lines) in enumerate(panels.items()):
        row, column = divmod(index, COLUMNS)
        parts += [f'<g transform="translate({column * WIDTH} {TOP + row * HEIGHT})">', *panel(title, lines), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def panel(title: str, lines: dict[str, Line]) -> Iterator[str]:
    counts = list(next(iter(lines.values())))
    ticks = ticks_up_to(max(max(rates) for line in lines.values() for rates in line.values()))

    def x(count: int) -> int:
        return round(LEFT + (RIGHT - LEFT) * (counts.index(count) + 0.5) / len(counts))

    def y(rate: float) -> int:
        return round(LOWER - (LOWER - UPPER) * rate / ticks[-1])

    yield f'<text x="16" y="20" font-size="14" font-weight="bold">{escape(title)}</text>'
    for tick in ticks:
        yield f'<path d="M{LEFT} {y(tick)}H{RIGHT}" stroke="#e4e7eb"/>'
        yield f'<text x="{LEFT - 6}" y="{y(tick) + 4}" text-anchor="end" fill="{GREY}">{tick:,}</text>'
    for count in counts:
        yield f'<text x="{x(count)}" y="{LOWER + 18}" text-anchor="middle" fill="{GREY}">{count}</text>'
    for index, ((name, line), (colour, dashes)) in enumerate(zip(lines.items(), STYLES, strict=True)):
        stroke = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        yield f'<path d="M16 {34 + 15 * index}h22" {stroke}/>'
        yield f'<text x="44" y="{38 + 15 * index}">{escape(name)}</text>'
        points = " ".join(f"{x(count)},{y(median(rates))}" for count, rates in line.items())
        yield f'<polyline points="{points}" {stroke}/>'
        for count, rates in line.items():
            yield f'<path d="M{x(count)} {y(min(rates))}V{y(max(rates))}" stroke="{colour}"/>'
            yield f'<circle cx="{x(count)}" cy="{y(median(rates))}" r="3" fill="{colour}"/>'


def ticks_up_to(highest: float) -> range:
    """From zero, in at most five round steps."""
    power = 10 ** floor(log10(highest / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if 5 * factor * power >= highest)
    return range(0, ceil(highest) + step, step)
