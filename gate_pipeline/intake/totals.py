"""Noticing a row that is the sum of other rows, which would double every sum if it were served.

Declaring or reordering columns needs no approval, so neither may lift a refusal. What speaks for a sum may come from
the declared columns. What speaks against one comes from all the file's cells, declared or not, in any order.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.total_labels import is_total_label, is_total_word, listed_total_labels
from gate_pipeline.contract.types import NUMERIC
from gate_pipeline.intake.batches import DoubtfulFooter, Findings, TypedBatch
from gate_pipeline.intake.flaws import add_flaw
from gate_pipeline.intake.notes import Notes, filled_cells
from gate_pipeline.intake.sums import NOTABLE_ODDS, Match, RunningSum, to_floats

#: How many matching rows are weighed at each end of a batch.
_WEIGHED_ROWS = 4
#: The odds against chance from which a match needs no other sign.
_CONCLUSIVE_ODDS = 1000


class Verdict(Enum):
    DATA = auto()
    POSSIBLE_SUM = auto()
    CERTAIN_SUM = auto()


@dataclass(frozen=True)
class _Suspect:
    line: int
    #: Whether it is the table's first or last row.
    at_edge: bool
    matches: Mapping[str, Match]
    #: Its texts such as `Total`, by declared column.
    labels: Mapping[str, str]
    #: Its cells that are no sums and do not repeat the neighbouring row.
    own_cells: list[pa.Scalar]
    #: The declared columns in which it has nothing.
    empty: set[str]


class Totals:
    """Watches a table's batches. Only a `report_like` one, which is laid out for people, has footers and notes."""

    def __init__(self, contract: Contract, report_like: bool) -> None:
        self._contract = contract
        self._report_like = report_like
        self._sums = {column.name: RunningSum() for column in contract.columns if column.kind in NUMERIC}
        self._nulls = dict.fromkeys((column.name for column in contract.columns), 0)
        self._listed = {
            column.name: listed_total_labels(column) for column in contract.columns if column.kind == "string"
        }
        self._notes = Notes(contract)
        self._rows = 0
        self._first: TypedBatch | None = None
        self._last: TypedBatch | None = None
        self._before_last: TypedBatch | None = None
        self._suspects: list[_Suspect] = []

    def add(self, batch: TypedBatch) -> None:
        if not len(batch.rows):
            return
        if self._report_like:
            self._notes.add(batch)
        self._first = self._first or batch
        self._before_last = self._last
        self._last = batch
        self._rows += len(batch.rows)
        for name, column in zip(self._nulls, batch.rows.columns, strict=True):
            self._nulls[name] += column.null_count
        if self._sums:
            with np.errstate(over="ignore", invalid="ignore"):
                self._add_numbers(batch)

    def _add_numbers(self, batch: TypedBatch) -> None:
        values = {name: to_floats(batch.rows[name]) for name in self._sums}
        hits = {name: running.hits(values[name]) for name, running in self._sums.items()}
        rows = np.flatnonzero(np.logical_or.reduce(list(hits.values()))).tolist()
        # The first rows to match, and the latest, are where totals stand. This bounds the rest.
        del self._suspects[2 * _WEIGHED_ROWS : -_WEIGHED_ROWS]
        for index in sorted({*rows[:_WEIGHED_ROWS], *rows[-_WEIGHED_ROWS:]}):
            matches = {name: self._sums[name].match_at(values[name], index) for name in hits if hits[name][index]}
            self._suspects.append(self._suspect(batch, index, self._row_above(batch, index), matches, at_edge=False))
        for name, running in self._sums.items():
            running.add(values[name])

    def report(self, findings: Findings) -> None:
        if self._first and self._last and self._sums and self._rows > 2:
            end = len(self._last.rows) - 1
            first = self._edge(self._first, 0, filled_cells(self._first, min(1, len(self._first.rows) - 1)))
            last = self._edge(self._last, end, self._row_above(self._last, end))
            self._report_sum(first, "below", findings)
            for suspect in [*(each for each in self._suspects if each.line != last.line), last]:
                self._report_sum(suspect, "above", findings)
        self._notes.report(findings)
        for footer in [flaw for flaw in findings.suspicious if isinstance(flaw, DoubtfulFooter)]:
            findings.suspicious.remove(footer)
            if not self._is_summary(footer.numbers):
                add_flaw(findings.suspicious, footer.message, footer.line)

    def _is_summary(self, numbers: Mapping[str, float]) -> bool:
        """Whether most of a footer's numbers are their column's sum or the count of the rows."""
        summing = [n == self._rows or math.isclose(n, self._sums[name].total) for name, n in numbers.items() if n]
        return 2 * sum(summing) > len(summing)

    def _row_above(self, batch: TypedBatch, index: int) -> dict[str, pa.Scalar]:
        """The cells above a row of the latest batch."""
        return filled_cells(batch if index else self._before_last or batch, index - 1)

    def _edge(self, batch: TypedBatch, index: int, neighbour: dict[str, pa.Scalar]) -> _Suspect:
        matches = {}
        for name, running in self._sums.items():
            value = float(to_floats(batch.rows[name].slice(index, 1))[0])
            if match := running.match_of_rest(value):
                matches[name] = match
        return self._suspect(batch, index, neighbour, matches, at_edge=True)

    def _suspect(
        self,
        batch: TypedBatch,
        index: int,
        neighbour: dict[str, pa.Scalar],
        matches: dict[str, Match],
        at_edge: bool,
    ) -> _Suspect:
        cells = filled_cells(batch, index)
        texts = {name: cells[name].as_py() for name in self._listed if name in cells}
        return _Suspect(
            line=batch.lines[index].as_py(),
            at_edge=at_edge,
            matches=matches,
            labels={name: text for name, text in texts.items() if is_total_label(text)},
            own_cells=[cell for name, cell in cells.items() if name not in matches and cell != neighbour.get(name)],
            empty=self._nulls.keys() - cells.keys(),
        )

    def _judge(self, suspect: _Suspect) -> Verdict:
        if any(label in self._listed[name] for name, label in suspect.labels.items()):
            return Verdict.DATA
        if self._is_labelled_sum(suspect) or self._is_bare_sum(suspect) or _is_beyond_chance(suspect):
            return Verdict.CERTAIN_SUM
        # A total that is rounded, or that leaves out hidden or mistyped rows, has only its label.
        has_number = not suspect.empty.issuperset(self._sums)
        if (suspect.labels and has_number) or _is_unlikely(suspect):
            return Verdict.POSSIBLE_SUM
        return Verdict.DATA

    def _is_labelled_sum(self, suspect: _Suspect) -> bool:
        """Whether a label confirms a match. As ids 1, 2 and 3 match too, a small sum must end the table."""
        is_last = self._last is not None and suspect.line == self._last.lines[-1].as_py()
        if is_last and suspect.matches and any(map(is_total_word, suspect.labels.values())):
            return True
        notable = any(match.addends > 1 and match.odds >= NOTABLE_ODDS for match in suspect.matches.values())
        return notable and bool(suspect.labels)

    def _is_bare_sum(self, suspect: _Suspect) -> bool:
        """Whether a row holds nothing but sums, and lacks a cell that every other row has."""
        notable = any(match.addends > 2 and match.odds >= NOTABLE_ODDS for match in _standing_out(suspect))
        return notable and not suspect.own_cells and any(self._nulls[name] == 1 for name in suspect.empty)

    def _report_sum(self, suspect: _Suspect, side: str, findings: Findings) -> None:
        verdict = self._judge(suspect)
        all_data = self._report_like and self._contract.source.footer == 0
        if verdict is Verdict.DATA or (verdict is Verdict.POSSIBLE_SUM and all_data):
            return
        may_refuse = self._report_like and not all_data
        advice = "remove it"
        if may_refuse:
            footer = "to leave out the last rows, or to 0" if side == "above" else "to 0"
            advice += f" (or, in the contract, set source.footer {footer} if it is data)"
        if verdict is Verdict.CERTAIN_SUM and may_refuse:
            add_flaw(findings.broken, f"This row is the total of the rows {side} it: {advice}.", suspect.line)
            return
        name = min(suspect.matches, default=None)
        sign = f"its '{name}' is the sum of the rows {side} it" if name else "it is labelled as one"
        add_flaw(findings.suspicious, f"This row may be a total: {sign}. If so, {advice}.", suspect.line)


def _is_beyond_chance(suspect: _Suspect) -> bool:
    """Whether the arithmetic alone is proof: in several columns at once, or over ten rows."""
    matches = [match for match in suspect.matches.values() if match.largest and match.addends > 2]
    # Columns that repeat each other's numbers are one piece of evidence.
    odds = {match.odds for match in matches}
    if len(odds) > 1 and math.prod(odds) >= _CONCLUSIVE_ODDS:
        return True
    long_sum = any(match.addends > 9 and match.odds >= _CONCLUSIVE_ODDS for match in matches)
    return long_sum and not _has_own_digits(suspect)


def _is_unlikely(suspect: _Suspect) -> bool:
    """Whether chance would seldom give the row. One that looks like a record needs more."""
    matches = _standing_out(suspect)
    if _has_own_digits(suspect):
        return any(match.addends > 2 and match.odds >= NOTABLE_ODDS for match in matches)
    if suspect.at_edge and any(match.odds > match.addends > 2 for match in matches):
        return True
    return any(match.addends > 1 and match.odds >= NOTABLE_ODDS for match in matches)


def _standing_out(suspect: _Suspect) -> list[Match]:
    return [match for match in suspect.matches.values() if match.largest or suspect.at_edge]


def _has_own_digits(suspect: _Suspect) -> bool:
    """Whether the row has an id, a date or a number of its own, as the payment that settles a bill has."""
    return any(re.search(r"\d", str(cell)) for cell in suspect.own_cells)
