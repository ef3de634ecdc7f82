"""Failing rows with their file and line. Fetched only for rules that failed."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from gate_pipeline.audit import relations
from gate_pipeline.audit.masking import shown, without_personal
from gate_pipeline.audit.measurement import Sample
from gate_pipeline.audit.relations import PART, ROW
from gate_pipeline.audit.scene import Scene
from gate_pipeline.contract.quoting import sql_list


def row_samples(
    scene: Scene, select: str, names: Sequence[str], classified: Collection[str], order: str = ""
) -> tuple[Sample, ...]:
    """The first rows of `select`, which gives a part, a row, a note and then the named values as text."""
    if not scene.contract.samples:
        return ()
    rows = scene.engine.rows(f"{select} ORDER BY {order}{PART}, {ROW}, 3 LIMIT {scene.contract.samples}")
    places, manifest = _lines(scene, [(row[0], row[1]) for row in rows]), scene.manifest
    samples = [
        Sample(
            file=without_personal(manifest.files[manifest.parts[part].file].name),
            line=places[part, row],
            values={name: shown(value, name in classified) for name, value in zip(names, values, strict=True)},
            note=note,
        )
        for part, row, note, *values in rows
    ]
    return tuple(
        samples if order else sorted(samples, key=lambda sample: (sample.file, sample.line, sample.note or ""))
    )


def _lines(scene: Scene, wanted: list[tuple[int, int]]) -> dict[tuple[int, int], int]:
    by_part = defaultdict(list)
    for part, row in wanted:
        by_part[part].append(row)
    found = {}
    for part, rows in by_part.items():
        places = relations.parquet([scene.candidate.folder / scene.manifest.parts[part].places])
        select = f"SELECT file_row_number, line FROM {places} WHERE file_row_number IN ({sql_list(rows)})"
        found.update({(part, row): line for row, line in scene.engine.rows(select)})
    return found
