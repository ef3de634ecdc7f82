"""Failing rows with their file and line. Fetched only for rules that failed."""

from collections.abc import Iterable, Sequence

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.exposure import hidden_columns
from gate_pipeline.audit.origins import origins_of_rows
from gate_pipeline.audit.predicates import batch_column
from gate_pipeline.common.redaction import display_value
from gate_pipeline.contract.model import Contract
from gate_pipeline.engines.relations import PART, ROW
from gate_pipeline.records.measurement import Sample


def sample_sql(names: Sequence[str], rows: str, note: str = "NULL") -> str:
    """A query for `row_samples`. `rows` is a FROM clause that names its rows `batch`, and `note` is SQL."""
    values = "".join(f", CAST({batch_column(name)} AS VARCHAR)" for name in names)
    return f"SELECT {PART}, {ROW}, {note}{values} {rows}"


def declared_names(contract: Contract, names: Iterable[str]) -> list[str]:
    """Columns as the contract spells them, which is how samples show them."""
    return [column.name for name in names if (column := contract.column(name))]


def row_samples(context: AuditContext, select: str, names: Sequence[str] = (), order: str = "") -> tuple[Sample, ...]:
    """The first rows of `select`, which gives a part, a row, a note and then the named values as text."""
    if not context.contract.samples:
        return ()
    classified = hidden_columns(context) if names else set()
    rows = context.engine.rows(f"{select} ORDER BY {order}{PART}, {ROW}, 3 LIMIT {context.contract.samples}")
    origins = origins_of_rows(context, [(row[0], row[1]) for row in rows])

    def shown(values: list[str | None]) -> dict[str, str | None]:
        return {name: display_value(value, name in classified) for name, value in zip(names, values, strict=True)}

    samples = [
        origins[part, row].model_copy(update={"values": shown(values), "note": note})
        for part, row, note, *values in rows
    ]
    if not order:
        samples.sort(key=lambda sample: (sample.file, sample.line, sample.note or ""))
    return tuple(samples)
