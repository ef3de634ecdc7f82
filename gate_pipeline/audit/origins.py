"""Where the rows of a generation were delivered."""

from collections.abc import Iterable, Mapping, Sequence

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.merged import PLACE, MergedTable, changes_sql
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import quoted, sql_list
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import Engine
from gate_pipeline.engines.relations import PART, ROW, ROWS, Candidate
from gate_pipeline.intake.batches import message_place
from gate_pipeline.records.manifest import Part
from gate_pipeline.records.measurement import Sample


def origins_of_rows(context: AuditContext, rows: Sequence[tuple[int, int]]) -> dict[tuple[int, int], Sample]:
    """For rows of ROWS, each given by its part and row, samples that have only their place."""
    manifest = context.manifest
    if context.merged and manifest.merged:
        return _origins_in_table(context.engine, context.contract, context.merged, rows)
    origins: dict[tuple[int, int], Sample] = {}
    for part in dict.fromkeys(part for part, _ in rows):
        own = [row for other, row in rows if other == part]
        found = _origins_in_part(context.engine, context.candidate, manifest.parts[part], own)
        origins |= {(part, row): origin for row, origin in found.items()}
    return origins


def origin_of_change(engine: Engine, delivery: Candidate, place: Mapping[str, int]) -> Sample:
    """Where the change at a PLACE in the delivery was delivered."""
    part = [part for part in delivery.manifest.parts if not part.quarantined][place["file"]]
    return _origins_in_part(engine, delivery, part, [place["nth"]])[place["nth"]]


def _origins_in_table(
    engine: Engine, contract: Contract, table: MergedTable, rows: Sequence[tuple[int, int]]
) -> dict[tuple[int, int], Sample]:
    """A row of the merged table came from the first change that has its key and sequence."""
    identity = ", ".join(map(quoted, contract.delivery.identifying))
    wanted = " OR ".join(f"({PART} = {part} AND {ROW} = {row})" for part, row in rows) or "FALSE"
    found = engine.rows(
        f"SELECT {PART}, {ROW}, min({PLACE}) FROM ({changes_sql(contract, table.deliveries)})"
        f" JOIN (SELECT {identity}, {PART}, {ROW} FROM {ROWS} WHERE {wanted}) USING ({identity}) GROUP BY ALL"
    )
    return {
        (part, row): origin_of_change(engine, table.candidate_of(table.deliveries[place["delivery"]]), place)
        for part, row, place in found
    }


def _origins_in_part(engine: Engine, candidate: Candidate, part: Part, rows: Iterable[int]) -> dict[int, Sample]:
    file = candidate.manifest.files[part.file]
    topic = file.detected.get("topic")
    places = relations.read_parquet_sql([candidate.folder / part.places])
    columns = 'line, "partition", "offset"' if topic else "line"
    found = engine.rows(f"SELECT file_row_number, {columns} FROM {places} WHERE file_row_number IN ({sql_list(rows)})")
    return {
        row: Sample(file=mask_personal(file.name), line=line, offset=message_place(topic, *place) if topic else None)
        for row, line, *place in found
    }
