"""Noticing rows that are not data: a sum of other rows, which would double every sum if it were served, or a note."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.types import NUMERIC, TEMPORAL
from gate_pipeline.intake.arrays import Mask, not_null
from gate_pipeline.intake.batches import DoubtfulFooter, Findings, TypedBatch
from gate_pipeline.intake.flaws import add_flaw
from gate_pipeline.intake.notes import Notes

Floats = NDArray[np.float64]

# Arithmetic finds a sum in any language. One of these labels only settles a sum too small to be sure of.
_LABEL = re.compile(r"(?i)\s*(?:(?:grand |sub-?)?total(?:s|e|t)?|totaal|sum|summe|gesamt(?:summe)?|合計)\s*:?\s*")
_TOLERANCE = 1e-11
#: How many matching rows are weighed at each end of a batch.
_WEIGHED_ROWS = 4
# The odds against chance at which a match is worth a warning, is worth one despite other signs, and is beyond doubt.
_NOTABLE, _STRIKING, _CONCLUSIVE = 20, 200, 1000


@dataclass(frozen=True)
class _Match:
    """A cell that equals the sum of other cells in its column."""

    addends: int
    #: The sum, in the largest unit that divides its addends. Chance hits it about once in that many tries.
    odds: float
    #: Whether it is larger than every addend. Among mixed signs, a running sum crosses ordinary values often.
    largest: bool


@dataclass(frozen=True)
class _Suspect:
    row: pa.RecordBatch
    line: int
    matches: dict[str, _Match]
    #: The columns in which only this row is empty, of the rows that it sums and itself.
    gaps: set[str]
    #: Whether a cell fails its type, so that the row is not served anyway.
    mistyped: bool


@dataclass
class _RunningSum:
    total: float = 0.0
    addends: int = 0
    largest: float = 0.0

    def add(self, values: Floats) -> None:
        self.total += float(values.sum())
        self.addends += int(np.count_nonzero(values))
        self.largest = max(self.largest, float(values.max()), -float(values.min()))

    def matches(self, values: Floats) -> Mask:
        """A mask of the next values that equal the sum of all before them."""
        if values.min() >= 0 and values.max() < self.total * (1 - _TOLERANCE):
            return np.zeros(len(values), np.bool_)
        before = self.total + np.cumsum(values) - values
        return np.abs(before - values) < _TOLERANCE * np.abs(values)

    def weigh(self, values: Floats, index: int) -> _Match:
        earlier = values[:index]
        largest = abs(values[index]) > max(self.largest, np.abs(earlier).max(initial=0))
        odds = _odds(values[index], values[max(0, index - 50) : index])
        return _Match(self.addends + int(np.count_nonzero(earlier)), odds, bool(largest))


class Totals:
    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._sums = {column.name: _RunningSum() for column in contract.columns if column.kind in NUMERIC}
        self._nulls = dict.fromkeys((column.name for column in contract.columns), 0)
        self._notes = Notes(contract)
        self._rows = 0
        self._first: TypedBatch | None = None
        self._suspects: list[_Suspect] = []
        self._last_line = 0

    def add(self, batch: TypedBatch) -> None:
        if not len(batch.rows):
            return
        self._notes.add(batch)
        with np.errstate(over="ignore", invalid="ignore"):
            values = {name: _floats(batch.rows[name]) for name in self._sums}
            hits = {name: running.matches(values[name]) for name, running in self._sums.items()}
            rows = np.flatnonzero(np.logical_or.reduce(list(hits.values()))).tolist() if hits else []
            # The first rows to match, and the latest, are where totals stand. This bounds the rest.
            del self._suspects[2 * _WEIGHED_ROWS : -_WEIGHED_ROWS]
            for index in sorted({*rows[:_WEIGHED_ROWS], *rows[-_WEIGHED_ROWS:]}):
                matches = {name: self._sums[name].weigh(values[name], index) for name in hits if hits[name][index]}
                nulls = {name: count + batch.rows[name][:index].null_count for name, count in self._nulls.items()}
                full = {name for name, count in nulls.items() if not count}
                self._suspects.append(_suspect(batch, index, matches, full))
            for name, running in self._sums.items():
                running.add(values[name])
        for name, column in zip(self._nulls, batch.rows.columns, strict=True):
            self._nulls[name] += column.null_count
        self._rows += len(batch.rows)
        self._first = self._first or batch
        self._last_line = batch.lines[-1].as_py()

    def report(self, findings: Findings) -> None:
        for suspect in self._suspects:
            self._report_sum(suspect, "above", findings)
        if self._first:
            self._report_sum(self._first_row(self._first), "below", findings)
        self._notes.report(findings)
        for footer in [flaw for flaw in findings.suspicious if isinstance(flaw, DoubtfulFooter)]:
            findings.suspicious.remove(footer)
            if not any(self._is_summary(name, number) for name, number in footer.numbers.items()):
                add_flaw(findings.suspicious, footer.message, footer.line)

    def _is_summary(self, name: str, number: float) -> bool:
        return number == self._rows or math.isclose(number, self._sums[name].total)

    def _first_row(self, batch: TypedBatch) -> _Suspect:
        matches = {}
        for name, running in self._sums.items():
            values = _floats(batch.rows[name][:50])
            first = float(values[0])
            if first and math.isclose(2 * first, running.total, rel_tol=_TOLERANCE):
                matches[name] = _Match(running.addends - 1, _odds(first, values), abs(first) >= running.largest)
        return _suspect(batch, 0, matches, {name for name, count in self._nulls.items() if count == 1})

    def _report_sum(self, suspect: _Suspect, side: str, findings: Findings) -> None:
        at_edge = side == "below" or suspect.line == self._last_line
        certain = self._judge(suspect, at_edge) if suspect.matches else None
        if certain is None:
            return
        footer = "set source.footer to leave out the last rows"
        if certain and self._contract.source.footer != 0:
            settings = f"{footer}, or to 0 if it is data" if side == "above" else "set source.footer to 0 if it is data"
            message = f"This row is the total of the rows {side} it: remove it (or, in the contract, {settings})."
            add_flaw(findings.broken, message, suspect.line)
        else:
            name = next(iter(suspect.matches))
            advice = f"remove it (or, in the contract, {footer})" if side == "above" else "remove it"
            message = f"This row may be a total: its '{name}' is the sum of the rows {side} it. If so, {advice}."
            add_flaw(findings.suspicious, message, suspect.line)

    def _judge(self, suspect: _Suspect, at_edge: bool) -> bool | None:
        """True for a row that is certainly a sum, False for one that may be, and None for mere chance."""
        columns = self._contract.columns
        filled = [column for column in columns if suspect.row[column.name][0].is_valid]
        texts = [(column, suspect.row[column.name][0].as_py()) for column in filled if column.kind == "string"]
        unlisted = [text for column, text in texts if text not in (column.enum or ())]
        addends = max(match.addends for match in suspect.matches.values())
        if any(map(_LABEL.fullmatch, unlisted)):
            return addends > 1 or (at_edge and self._rows > 2)
        if addends < 2 or suspect.mistyped or (texts and not unlisted and not suspect.gaps):
            return None
        first_sum = next(index for index, column in enumerate(columns) if column.name in suspect.matches)
        unlabelled = any(column.name in suspect.gaps for column in columns[:first_sum])
        # Columns that repeat each other's numbers are one piece of evidence.
        evidence = {match.odds for match in suspect.matches.values() if match.largest or at_edge or unlabelled}
        odds = math.prod(evidence)
        # A date or a number of its own is what a real row has, such as the payment that settles a bill.
        own_values = any(
            column.kind in NUMERIC | TEMPORAL
            and column.name not in suspect.matches
            and suspect.row[column.name][0].as_py()
            for column in filled
        )
        largest = any(match.largest for match in suspect.matches.values())
        if unlabelled:
            return addends > 2 and odds >= _NOTABLE and (largest or at_edge)
        if own_values:
            return False if odds >= _STRIKING and addends > 2 else None
        if largest and odds >= _CONCLUSIVE and addends > (2 if len(evidence) > 1 else 9):
            return True
        return False if odds >= _NOTABLE or (at_edge and addends > 2 and odds > addends) else None


def _suspect(batch: TypedBatch, index: int, matches: dict[str, _Match], full: set[str]) -> _Suspect:
    row = batch.rows.slice(index, 1)
    gaps = {name for name in full if row[name].null_count}
    mistyped = any(cells[index].is_valid for cells in batch.mistyped.values())
    return _Suspect(row, batch.lines[index].as_py(), matches, gaps, mistyped)


def _odds(total: float, addends: Floats) -> float:
    millionths = [round(value * 1e6) for value in (float(total), *addends.tolist()) if abs(value) < 1e30]
    return abs(float(total)) * 1e6 / (math.gcd(*millionths) or math.inf)


def _floats(array: pa.Array) -> Floats:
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
