"""Where things go on a chart. The macros of templates/charts.html draw it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_BARS = 16
_LETTER_WIDTH, _LINE_HEIGHT = 7, 12


@dataclass(frozen=True)
class Axis:
    """It runs from 0 to `end`, and lies between two coordinates of the picture."""

    step: int
    end: int
    start_at: float
    end_at: float
    names: Sequence[str] = ()  # of its ticks, where those stand for something other than their numbers

    @classmethod
    def reaching(cls, most: float, start_at: float, end_at: float, steps: int = 5) -> "Axis":
        step = round_step(most / steps)
        return cls(step, step * max(1, math.ceil(most / step)), start_at, end_at)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        if self.names:
            return [(at + 0.5, name) for at, name in enumerate(self.names)]
        return [(tick, str(tick)) for tick in range(0, self.end + 1, self.step)]

    def at(self, value: float) -> float:
        return round(self.start_at + (self.end_at - self.start_at) * value / self.end, 1)


class Frame:
    """The two axes of a picture of 480 by 280, each long enough for its largest value."""

    left, right, top, bottom = 52, 456, 22, 236

    def __init__(self, most_x: float, most_y: float) -> None:
        self.x = Axis.reaching(most_x, self.left, self.right)
        self.y = Axis.reaching(most_y, self.bottom, self.top)

    @classmethod
    def of_columns(cls, names: Sequence[str], most_y: float) -> "Frame":
        """The first column lies between 0 and 1 on the x axis, and so on."""
        frame = cls(len(names), most_y)
        frame.x = Axis(1, len(names), cls.left, cls.right, names)
        return frame


@dataclass(frozen=True)
class Bar:
    low: int
    high: int  # the first length that is not in it
    count: int


def round_step(least: float) -> int:
    """The first of 1, 2, 5, 10, 20, 50 and so on that is at least this."""
    power: int = 10 ** math.floor(math.log10(max(least, 1)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def histogram(lengths: Sequence[int]) -> list[Bar]:
    width = round_step(max(lengths) / _MOST_BARS)
    counts = Counter(length // width for length in lengths)
    return [Bar(at * width, (at + 1) * width, count) for at, count in sorted(counts.items())]


def spread(labels: Sequence[tuple[float, float, str]]) -> list[float]:
    """The y of each centred label, given with its x and y. One that would cover another is lifted."""
    placed: list[tuple[float, float, str]] = []
    for x, y, text in labels:
        beside = (at for left, at, other in placed if abs(left - x) < _LETTER_WIDTH * len(text + other) / 2)
        for taken in sorted(beside, reverse=True):
            if abs(taken - y) < _LINE_HEIGHT:
                y = taken - _LINE_HEIGHT
        placed.append((x, round(y, 1), text))
    return [y for _, y, _ in placed]
