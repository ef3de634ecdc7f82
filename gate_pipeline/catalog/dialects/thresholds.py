"""Other tools' thresholds on a number, as native rules that mean exactly the same."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from math import ceil, floor
from typing import Any

from gate_pipeline.contract.quoting import quoted

RuleKeys = dict[str, Any]


@dataclass(frozen=True)
class Threshold:
    """A comparison: `=`, `<>`, `<`, `<=`, `>`, `>=`, `inside` or `outside` a range that excludes its ends."""

    operator: str
    operands: tuple[str, ...]

    def bounds(self, integer: bool) -> dict[str, str] | None:
        """The equivalent inclusive bounds, if any. For an `integer` result, `< 5` is a maximum of 4."""
        first = self.operands[0]
        if self.operator == "inside" and integer:
            return {"minimum": str(floor(Decimal(first)) + 1), "maximum": str(ceil(Decimal(self.operands[1])) - 1)}
        if key := {"=": "equals", "<=": "maximum", ">=": "minimum"}.get(self.operator):
            return None if first in ("true", "false") else {key: first}
        if integer and self.operator == "<":
            return {"maximum": str(ceil(Decimal(first)) - 1)}
        if integer and self.operator == ">":
            return {"minimum": str(floor(Decimal(first)) + 1)}
        return None

    def tolerance(self, percent: bool = False) -> str | None:
        """The number or share of failures allowed, or None if the threshold is more than an upper limit."""
        bounds = self.bounds(not percent) or {}
        limit = bounds.get("maximum") or bounds.get("equals")
        if limit is None or Decimal(limit) < 0 or Decimal(bounds.get("minimum") or bounds.get("equals") or 0) > 0:
            return None
        if not Decimal(limit):
            return "0"
        return f"{min(Decimal(limit), Decimal(100)):f}%" if percent else str(floor(Decimal(limit)))

    def on_query(self, query: str, integer: bool = False) -> RuleKeys:
        if bounds := self.bounds(integer):
            return {"metric": query, **bounds}
        ranges = {"inside": "found > {} AND found < {}", "outside": "(found <= {} OR found >= {})"}
        passes = ranges.get(self.operator, f"found {self.operator} {{}}").format(*self.operands)
        # NaN is greater than everything.
        fails = f"({passes} AND isfinite(CAST(found AS DOUBLE))) IS NOT TRUE"
        return {"violations": f"SELECT found FROM (SELECT (\n{query}\n) AS found) WHERE {fails}"}

    def on_count(self, count: str, percent: bool = False) -> RuleKeys:
        if percent:
            return self.on_query(f"SELECT 100 * ({count}) / greatest(count(*), 1) FROM batch")
        return self.on_query(count, integer=True)

    def on_rows(self, condition: str, where: str | None = None, percent: bool = False) -> RuleKeys:
        """A rule on how many rows break a condition: an assert where possible, since that names the rows."""
        if (tolerance := self.tolerance(percent)) is not None:
            return {"assert": condition, "where": where, "tolerance": None if tolerance == "0" else tolerance}
        return self.on_count(f"SELECT count(*) FROM {rows_where(where)} WHERE ({condition}) IS NOT TRUE", percent)


NO_FAILURES = Threshold("=", ("0",))


def rows_where(where: str | None) -> str:
    return f"(SELECT * FROM batch WHERE (\n{where}\n)) AS batch" if where else "batch"


def duplicate_keys(columns: Iterable[str], where: str | None = None) -> str:
    """A subquery with a row for each key that repeats, and in `copies` how often it occurs."""
    names = [quoted(name) for name in columns]
    complete = " AND ".join(f"{name} IS NOT NULL" for name in names)
    grouped = f"GROUP BY {', '.join(names)} HAVING count(*) > 1"
    return f"(SELECT count(*) AS copies FROM {rows_where(where)} WHERE {complete} {grouped})"
