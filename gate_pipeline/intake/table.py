"""Matching a file's columns to the contract and converting them, the same way for every format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.model import Contract
from gate_pipeline.intake.arrays import Ints, byte_lengths, from_numpy, null_where
from gate_pipeline.intake.batches import MISTYPED, Findings, TypedBatch
from gate_pipeline.intake.flaws import Unreadable, add_flaw, over_limit
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.values.arrow_text import as_text, canonical
from gate_pipeline.intake.values.cells import Cells, from_cells
from gate_pipeline.intake.values.conversion import Converted, Style
from gate_pipeline.intake.values.native import from_arrow

#: A column as it was sent.
RawColumn: TypeAlias = Cells | pa.Array
RawColumns: TypeAlias = Mapping[str, RawColumn]
BATCH_ROWS = 131_072


@dataclass(frozen=True)
class Layout:
    """The positions of a file's columns."""

    declared: dict[str, int]
    undeclared: dict[str, int]
    unnamed: list[int]


class TableReader:
    """The state of reading one table."""

    def __init__(self, contract: Contract, findings: Findings) -> None:
        self.contract = contract
        self.limits = contract.source.limits
        self.findings = findings
        self.names = NameMatcher(contract.columns)
        self.point_may_group = False
        #: The columns whose timestamps are in UTC without saying so.
        self.utc_columns: set[str] = set()
        self._schema = contract.arrow_schema
        self._styles: dict[str, Style] = {}
        self._extra: dict[str, None] = {}
        self._seen: set[str] | None = None

    def add_broken(self, message: str, line: int | None = None) -> None:
        add_flaw(self.findings.broken, message, line)

    def add_suspicious(self, message: str, line: int | None = None) -> None:
        add_flaw(self.findings.suspicious, message, line)

    def add_count(self, key: str, count: int) -> None:
        """Add to a count in `findings.detected`."""
        if count:
            self.findings.detected[key] = str(int(self.findings.detected.get(key, 0)) + count)

    def choose_header(self, rows: Iterable[Sequence[str]]) -> tuple[int, int] | None:
        """The position of the first of the rows that name the most declared columns, and how many it names."""
        best = None
        for position, cells in enumerate(rows):
            score = self.names.count(cells[: self.limits.columns + 1])
            if score > (best[1] if best else 0):
                best = position, score
                if score == len(self.contract.columns):
                    break
        return best

    def no_header_error(self, searched: int, advice: str) -> Unreadable:
        return Unreadable(
            f"No header was found: none of the first {searched} rows names a declared column ({self._first_names()}). "
            f"Add a header row, give the columns aliases, or {advice}."
        )

    def _first_names(self) -> str:
        names = self._schema.names
        return ", ".join([*names[:5], "..."] if len(names) > 5 else names)

    def match_header(self, header: Sequence[str], line: int | None = None) -> Layout:
        """Match a header to the contract."""
        if len(header) > self.limits.columns:
            raise over_limit("The file has more columns", self.limits, "columns", line)
        layout = Layout({}, {}, [])
        for position, sent in enumerate(header):
            name = self.names.declared(sent)
            if name is None and not sent.strip():
                layout.unnamed.append(position)
                continue
            positions = layout.declared if name else layout.undeclared
            first = positions.setdefault(name or sent, position)
            if first != position:
                message = f"Columns {first + 1} and {position + 1} are both '{name or sent}'. Rename or remove one."
                raise Unreadable(message, line)
        self._record_columns(layout.declared, layout.undeclared)
        return layout

    def batches_by_position(self, layout: Layout, columns: Sequence[RawColumn], lines: Ints) -> Iterator[TypedBatch]:
        """Convert columns given in header order. An unnamed column counts only if it holds a value."""
        undeclared = {name: columns[position] for name, position in layout.undeclared.items()}
        for position in layout.unnamed:
            if position < len(columns) and _raw_text(columns[position]).null_count < len(lines):
                undeclared[f"(unnamed column {position + 1})"] = columns[position]
        declared = {name: columns[position] for name, position in layout.declared.items()}
        return self.batches_by_name(declared, undeclared, lines)

    def batches_by_name(self, declared: RawColumns, undeclared: RawColumns, lines: Ints) -> Iterator[TypedBatch]:
        self._record_columns(declared, undeclared)
        for start in range(0, len(lines), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            yield self._batch(_slice_columns(declared, rows), _slice_columns(undeclared, rows), lines[rows])

    def convert(self, name: str, sent: RawColumn) -> Converted:
        column = self.contract.columns[self._schema.get_field_index(name)]
        if name not in self._styles:
            decimal = self.contract.source.decimal
            utc = name in self.utc_columns
            self._styles[name] = Style(self.contract, decimal, self.point_may_group, utc=utc, path=name)
        style = self._styles[name]
        return from_cells(sent, column, style) if isinstance(sent, Cells) else from_arrow(sent, column, style)

    def finish(self) -> None:
        """Complete the findings."""
        if self._extra and not self._seen and not self.findings.broken:
            # Were the columns all optional, this would otherwise be served as rows of nothing but nulls.
            self.add_broken(
                f"The file has none of the declared columns ({self._first_names()}). Check that it is the right file "
                "and has one record a row, or give the columns aliases."
            )
        if self._seen is not None:
            self.findings.absent = [name for name in self._schema.names if name not in self._seen]
        nested = [name for style in self._styles.values() for name in style.extra]
        self.findings.extra = [*self._extra, *nested]
        for name, style in self._styles.items():
            if "," in style.marks:
                self.findings.detected["decimal"] = ","
            if len(style.marks) > 1:
                self.add_broken(
                    f"'{name}' has decimal commas, so its values like 1.234 may mean 1234. Set source.decimal."
                )
        for flaws in (self.findings.broken, self.findings.suspicious):
            flaws.sort(key=lambda flaw: (flaw.line is None, flaw.line))

    def _record_columns(self, declared: Mapping[str, object], undeclared: Mapping[str, object]) -> None:
        self._seen = (self._seen or set()) | set(declared)
        self._extra.update(dict.fromkeys(undeclared))
        nested = sum(len(style.extra) for style in self._styles.values())
        if len(self._seen) + len(self._extra) + nested > self.limits.columns:
            raise over_limit("The file has more columns", self.limits, "columns")

    def _batch(self, declared: RawColumns, undeclared: RawColumns, lines: Ints) -> TypedBatch:
        for sent in (*declared.values(), *undeclared.values()):
            self._check_size(sent, lines)
        names = self._schema.names
        nulls = pa.nulls(len(lines), pa.string())
        values = []
        mistyped = {}
        for name in names:
            sent = declared.get(name, nulls)
            typed = self.convert(name, sent)
            values.append(typed.values)
            if typed.reasons is not None and (failed := typed.failed).any():
                parts = [null_where(_raw_text(sent), ~failed), typed.reasons]
                mistyped[name] = pa.StructArray.from_arrays(parts, type=MISTYPED, mask=pc.is_null(typed.reasons))
        others = [_raw_text(sent) for sent in undeclared.values()]
        return TypedBatch(
            rows=pa.RecordBatch.from_arrays(values, schema=self._schema),
            lines=from_numpy(lines),
            mistyped=mistyped,
            undeclared=pa.RecordBatch.from_arrays(others, list(undeclared)) if others else None,
            originals=lambda: pa.RecordBatch.from_arrays([_raw_text(declared.get(n, nulls)) for n in names], names),
        )

    def _check_size(self, sent: RawColumn, lines: Ints) -> None:
        array = sent.text if isinstance(sent, Cells) else sent
        if array.get_total_buffer_size() <= self.limits.field_bytes:
            return
        array = canonical(array)
        if pa.types.is_string(array.type) or pa.types.is_binary(array.type):
            too_long = byte_lengths(array) > self.limits.field_bytes
            if too_long.any():
                raise over_limit("A field has more bytes", self.limits, "field_bytes", int(lines[too_long.argmax()]))


def _raw_text(sent: RawColumn) -> pa.Array:
    return sent.text if isinstance(sent, Cells) else as_text(sent)


def _slice_columns(columns: RawColumns, rows: slice) -> dict[str, RawColumn]:
    return {name: sent[rows] for name, sent in columns.items()}
