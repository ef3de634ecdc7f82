"""Finding the header among the first rows of a sheet or a delimited file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from gate_pipeline.intake.arrays import from_strings
from gate_pipeline.intake.table import Layout, TableReader
from gate_pipeline.intake.values.cells import Cells, Kind

SEARCHED_ROWS = 100


@dataclass(frozen=True)
class Row:
    line: int
    last_line: int
    cells: Sequence[str]


@dataclass(frozen=True)
class Header:
    row: Row
    #: How many declared columns it names.
    score: int
    above: Sequence[Row]


def find_header(rows: Iterable[Row], table: TableReader) -> Header | None:
    seen: list[Row] = []

    def cells() -> Iterator[Sequence[str]]:
        for row in islice(rows, SEARCHED_ROWS):
            seen.append(row)
            yield row.cells

    if found := table.choose_header(cells()):
        position, score = found
        return Header(seen[position], score, tuple(seen[:position]))
    return None


def use_header(header: Header, table: TableReader) -> Layout:
    """Use this row as the header, and report skipped rows above it that look like data."""
    table.findings.detected["header_line"] = str(header.row.line)
    layout = table.match_header(header.row.cells, header.row.line)
    width = len(layout.declared) + len(layout.undeclared)
    typed = [c.name for c in table.contract.columns if c.kind != "string" and c.name in layout.declared]
    for row in header.above:
        filled = {position: cell for position, cell in enumerate(row.cells) if cell.strip()}
        if 2 * len(filled) <= width:
            continue
        cells = {name: filled[layout.declared[name]] for name in typed if layout.declared[name] in filled}
        failed = [table.convert(name, Cells(from_strings([cell]), Kind.TEXT)).failed[0] for name, cell in cells.items()]
        # Two cells are also what a title such as "Exported,2026-10-01" has.
        if failed and not any(failed) and (len(filled) > 2 or len(failed) == width):
            table.add_broken("This row looks like data, but it is above the header. Put the header first.", row.line)
        elif len(filled) >= width and not any(failed):
            table.add_suspicious("This row was skipped as a title above the header, but it may be data.", row.line)
    return layout
