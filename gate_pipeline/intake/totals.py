"""Noticing a total row at the foot of a report, which would double every sum if it were served."""

import math
import re

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.types import NUMERIC
from gate_pipeline.intake.batches import Findings, TypedBatch
from gate_pipeline.intake.flaws import add_flaw

_LABEL = re.compile(r"(?i)\s*(?:(?:grand |sub-?)?total(?:s|e|t)?|totaal|sum|summe|gesamt(?:summe)?|合計)\s*:?\s*")


class Totals:
    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._sums = {column.name: 0.0 for column in contract.columns if column.kind in NUMERIC}
        self._rows = 0
        self._last: TypedBatch | None = None

    def add(self, batch: TypedBatch) -> None:
        for name in self._sums:
            values = batch.rows[name]
            summable = values.cast(pa.float64(), safe=False) if pa.types.is_integer(values.type) else values
            self._sums[name] += float(pc.sum(summable).as_py() or 0)
        self._rows += len(batch.rows)
        self._last = batch

    def report(self, findings: Findings) -> None:
        if self._last is None or self._rows < 3:
            return
        row = self._last.rows[-1:]
        labelled = any(
            _LABEL.fullmatch(text) and text not in (column.enum or ())
            for column in self._contract.columns
            if column.kind == "string" and (text := row[column.name][0].as_py())
        )
        lasts = {name: float(row[name][0].as_py() or 0) for name in self._sums}
        if labelled and any(last and math.isclose(2 * last, self._sums[name]) for name, last in lasts.items()):
            message = (
                "The last row is the total of the rows above it. Remove it, or, if it is data, list its "
                "label in that column's enum."
            )
            add_flaw(findings.broken, message, self._last.lines[-1].as_py())
