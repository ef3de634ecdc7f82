"""Finding, in a column of numbers that comes a batch at a time, the cells that are the sum of others."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gate_pipeline.intake.arrays import Mask, not_null

Floats = NDArray[np.float64]

#: How many addends are looked at to find their unit.
_SAMPLED_ADDENDS = 50
#: The odds against chance from which a match is worth a warning.
NOTABLE_ODDS = 20
_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Match:
    """A cell that equals the sum of other cells in its column."""

    addends: int
    #: The sum, in the largest unit that divides its addends. Chance hits it about once in that many tries.
    odds: int
    #: Whether it is larger than every addend. Among mixed signs, a running sum crosses ordinary values often.
    largest: bool


@dataclass
class RunningSum:
    total: float = 0.0
    addends: int = 0
    largest: float = 0.0
    #: How many addends are that large.
    ties: int = 0
    sample: list[float] = field(default_factory=list)

    def add(self, values: Floats) -> None:
        self.total += float(values.sum())
        self.addends += int(np.count_nonzero(values))
        self.sample = self._sample_with(values)
        peak = max(float(values.max()), -float(values.min()))
        if peak > self.largest:
            self.largest = peak
            self.ties = 0
        if peak == self.largest:
            self.ties += int(np.count_nonzero(np.abs(values) == peak))

    def _sample_with(self, values: Floats) -> list[float]:
        """The column's first addends, wherever its batches end."""
        wanted = _SAMPLED_ADDENDS - len(self.sample)
        return [*self.sample, *values[values != 0][:wanted].tolist()] if wanted else self.sample

    def hits(self, values: Floats) -> Mask:
        """A mask of the next values that equal the sum of all before them."""
        if values.min() >= 0 and values.max() < self.total * (1 - _TOLERANCE):
            return np.zeros(len(values), np.bool_)
        before = self.total + np.cumsum(values) - values
        return np.abs(before - values) < _TOLERANCE * np.abs(values)

    def match_at(self, values: Floats, index: int) -> Match:
        """The match of one of the `hits`."""
        earlier = values[:index]
        largest = abs(values[index]) > max(self.largest, np.abs(earlier).max(initial=0))
        odds = _odds(float(values[index]), self._sample_with(earlier))
        return Match(self.addends + int(np.count_nonzero(earlier)), odds, bool(largest))

    def match_of_rest(self, value: float) -> Match | None:
        """The match of a value that was added, if it is the sum of all the others.

        Where those include subtotals, or the total once more, they add up to twice the value.
        """
        rest = self.total - value
        once = math.isclose(rest, value, rel_tol=_TOLERANCE)
        twice = math.isclose(rest, 2 * value, rel_tol=_TOLERANCE)
        if not value or not (once or twice):
            return None
        odds = _odds(value, self.sample)
        largest = abs(value) >= self.largest
        if twice and not (largest and self.addends > 3 and odds >= NOTABLE_ODDS):
            return None
        return Match(self.addends - 1, odds, largest and self.ties == 1)


def _odds(total: float, addends: list[float]) -> int:
    millionths = [round(value * 1e6) if abs(value) < 1e30 else 0 for value in (total, *addends)]
    return max(1, abs(millionths[0]) // (math.gcd(*millionths) or 1))


def to_floats(array: pa.Array) -> Floats:
    """A numeric array as numpy, with null as zero."""
    type_ = array.type
    if pa.types.is_decimal128(type_) and type_.precision <= 18:
        # Such a decimal fits its low word, and reading that is many times faster than Arrow's cast.
        words = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
        values = words[::2] / 10.0**type_.scale
    else:
        array = array.cast(pa.float64(), safe=False)
        values = np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)
    return np.where(not_null(array), values, 0.0) if array.null_count else values
