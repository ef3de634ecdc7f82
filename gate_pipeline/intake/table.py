"""Matching a file's columns to the contract and converting them, the same way for every format."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.common.redaction import MASK
from gate_pipeline.contract.model import Contract
from gate_pipeline.intake.arrays import Ints, byte_lengths, from_numpy, from_strings, null_where, text_lengths
from gate_pipeline.intake.batches import MISTYPED, TEXT_DICTIONARY, Findings, TypedBatch
from gate_pipeline.intake.decoded_size import row_bytes, slices_within, total_bytes
from gate_pipeline.intake.exported_rows import is_export
from gate_pipeline.intake.flaws import MAX_FLAWS, Unreadable, add_flaw, over_limit, too_large_unpacked
from gate_pipeline.intake.folder_columns import folder_values
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.shown_names import shown_names
from gate_pipeline.intake.values.arrow_text import as_text, canonical
from gate_pipeline.intake.values.cells import Cells, Kind, from_cells
from gate_pipeline.intake.values.conversion import Converted, Style
from gate_pipeline.intake.values.native import from_arrow

#: A column as it was sent.
RawColumn: TypeAlias = Cells | pa.Array
RawColumns: TypeAlias = Mapping[str, RawColumn]
#: How many rows are looked at for the header.
SEARCHED_ROWS = 100
BATCH_ROWS = 131_072
BATCH_BYTES = 64 << 20
#: Rows that each bring columns of their own would otherwise make a very large, nearly empty batch.
MAX_CELLS = 1 << 23


@dataclass(frozen=True)
class Layout:
    """The positions of a file's columns."""

    declared: dict[str, int]
    undeclared: dict[str, int]
    unnamed: list[int]


class TableReader:
    """The state of reading one table."""

    #: Whether the contract's columns say what to look for.
    expects_names = True

    def __init__(self, contract: Contract, findings: Findings, keeps_dictionaries: bool = False) -> None:
        self.contract = contract
        # A null value would be an entry of a dictionary.
        self._keeps_dictionaries = keeps_dictionaries and not contract.source.null_values
        self._dictionaries: set[str] = set()
        self.limits = contract.source.limits
        self.findings = findings
        self.names = NameMatcher(contract.columns)
        self.columns = {column.name: column for column in contract.columns}
        #: The place, from 0, of each column that has a `position`.
        self.positions = {column.name: column.position - 1 for column in contract.columns if column.position}
        self.point_may_group = False
        #: The columns whose timestamps are in UTC without saying so.
        self.utc_columns: set[str] = set()
        #: Whether the values now being read are Debezium's JSON, without the schema that says how they are encoded.
        self.lacks_connect_schema = False
        #: The columns that are null where they are lacking, without being reported as absent.
        self.never_absent: set[str] = set()
        self._schema = contract.arrow_schema
        self._styles: dict[str, Style] = {}
        self._extra: dict[str, None] = {}
        self._seen: set[str] | None = None
        self._folder_values: dict[str, str | None] = {}
        self._from_folders: dict[str, None] = {}
        self._unpacked_bytes = 0
        self._rows = 0

    @property
    def sought_by_name(self) -> int:
        """How many columns only a header's names can give. The partition gives that of `partition.by`."""
        return len(self.columns.keys() - self.positions.keys() - {self.contract.partitioned_by})

    def read_folders(self, file_name: str) -> None:
        """Take, from the folders in the file's delivered name, values for the columns that the file may lack."""
        self._folder_values = folder_values(file_name, self.names)

    def keep_as_dictionaries(self, sent_names: Iterable[str]) -> list[str]:
        """Choose, of these text columns of the file, those that will come as dictionaries and stay so."""
        kept = []
        for sent in sorted(sent_names) if self._keeps_dictionaries and not self.positions else ():
            name = self.names.declared(sent)
            if name and self.columns[name].kind == "string" and name != self.contract.partitioned_by:
                kept.append(sent)
                self._dictionaries.add(name)
                index = self._schema.get_field_index(name)
                self._schema = self._schema.set(index, self._schema.field(index).with_type(TEXT_DICTIONARY))
        return kept

    def add_unpacked(self, count: int) -> None:
        """Count bytes that decoding produced, which may be far more than the file stores."""
        self._unpacked_bytes += count
        if self._unpacked_bytes > self.limits.unpacked_bytes:
            raise too_large_unpacked(self.limits)

    def has_room_for(self, undeclared: Collection[str]) -> bool:
        """Whether columns of these names, with all the declared ones, would stay within the limit."""
        known = len(self.columns) + len(self._extra)
        new = sum(name not in self._extra for name in undeclared)
        return not new or known + new <= self.limits.columns

    def quote(self, names: Iterable[str]) -> str:
        """Names of sheets or keys, for a message. They are the file's text, so they may be classified values."""
        hidden = any(column.classified for column in self.contract.columns)
        return ", ".join(f"'{MASK if hidden else name}'" for name in names)

    def add_broken(self, message: str, line: int | None = None) -> None:
        add_flaw(self.findings.broken, message, line)

    def add_suspicious(self, message: str, line: int | None = None) -> None:
        add_flaw(self.findings.suspicious, message, line)

    def add_broken_rows(self, message: str, lines: Ints) -> None:
        for line in lines[: MAX_FLAWS + 1]:
            self.add_broken(message, line)

    def add_suspicious_rows(self, message: str, lines: Ints) -> None:
        for line in lines[: MAX_FLAWS + 1]:
            self.add_suspicious(message, line)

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

    def positions_without_header(self, width: int) -> dict[str, int]:
        """The place of each column in a file with no header, whose first row has this many cells."""
        if self.positions:
            return self.positions
        names = list(self.columns)
        if width < len(names):
            names = [name for name in names if name not in self._folder_values]
        if width < len(names) and names[-1] == self.contract.partitioned_by:
            names.pop()
        return {name: position for position, name in enumerate(names)}

    def no_header_error(self, advice: str) -> Unreadable:
        line = self.contract.source.header
        if line is False:
            return Unreadable("The file is empty: it has no rows. Ask for it to be sent again.")
        if line:
            return Unreadable(
                f"source.header says that this is the header, but it names no declared column ({self._first_names()}). "
                "Put the columns' names here "
                f"(or, in the contract, correct that setting, give the columns aliases, or {advice}).",
                line,
            )
        return Unreadable(
            f"No header was found: none of the first {SEARCHED_ROWS} rows names a declared column "
            f"({self._first_names()}). Start with a row of the columns' names (or, in the contract, give the columns "
            f"aliases, set source.header to false if there is none, or {advice})."
        )

    def _first_names(self) -> str:
        names = self._schema.names
        return ", ".join([*names[:5], "..."] if len(names) > 5 else names)

    def match_header(
        self, header: Sequence[str], line: int | None = None, placed: Mapping[str, int] | None = None
    ) -> Layout:
        """Match a header to the contract. `placed` has the columns that are found by position, whatever heads them."""
        if len(header) > self.limits.columns:
            raise over_limit("The file has more columns", self.limits, "columns", line)
        placed = placed or {}
        layout = Layout({name: position for name, position in placed.items() if position < len(header)}, {}, [])
        taken = set(layout.declared.values())
        names = [self.names.declared(sent) for sent in header]
        for position, (name, sent) in enumerate(zip(names, header, strict=True)):
            if position in taken:
                continue
            if name in placed or (name is None and not sent.strip()):
                layout.unnamed.append(position)
                continue
            positions = layout.declared if name else layout.undeclared
            first = positions.setdefault(name or sent, position)
            if first != position:
                # An undeclared name is not quoted: it may be a value.
                both = f"are both '{name}'" if name else "have the same name"
                setting = " (or, in the contract, declare it with its position)" if line else ""
                advice = f"Rename or remove one{setting}."
                raise Unreadable(f"Columns {first + 1} and {position + 1} {both}. {advice}", line)
        _check_not_moved(header, names, placed, layout, line)
        self._record_columns(layout.declared, layout.undeclared)
        return layout

    def batches_by_position(self, layout: Layout, columns: Sequence[RawColumn], lines: Ints) -> Iterator[TypedBatch]:
        """Convert columns given in header order. An unnamed column counts only if it holds a value."""
        undeclared = {name: columns[position] for name, position in layout.undeclared.items()}
        for position in layout.unnamed:
            if position < len(columns) and raw_text(columns[position]).null_count < len(lines):
                undeclared[f"(unnamed column {position + 1})"] = columns[position]
        declared = {name: columns[position] for name, position in layout.declared.items()}
        return self.batches_by_name(declared, undeclared, lines)

    def batches_by_name(self, declared: RawColumns, undeclared: RawColumns, lines: Ints) -> Iterator[TypedBatch]:
        self._record_columns(declared, undeclared)
        self._rows += len(lines)
        for start in range(0, len(lines), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            given = _slice_columns(declared, rows)
            given |= self._folder_columns(declared, len(lines[rows]))
            yield from self._bounded_batches(given, _slice_columns(undeclared, rows), lines[rows])

    def _folder_columns(self, declared: RawColumns, size: int) -> dict[str, RawColumn]:
        columns: dict[str, RawColumn] = {}
        for name, value in self._folder_values.items():
            if name not in declared:
                self._from_folders[name] = None
                text = pa.nulls(size, pa.string()) if value is None else pa.repeat(from_strings([value])[0], size)
                columns[name] = Cells(text, Kind.TEXT)
        return columns

    def _bounded_batches(self, declared: RawColumns, undeclared: RawColumns, lines: Ints) -> Iterator[TypedBatch]:
        columns = [*declared.values(), *undeclared.values()]
        arrays = [sent.text if isinstance(sent, Cells) else sent for sent in columns]
        sizes = [int(total_bytes([array])) for array in arrays]
        # Text was counted where it was unpacked.
        self.add_unpacked(sum(size for size, sent in zip(sizes, columns, strict=True) if not isinstance(sent, Cells)))
        if sum(sizes) <= BATCH_BYTES:
            yield self.typed_batch(declared, undeclared, lines)
            return
        for rows in slices_within(BATCH_BYTES // 2, row_bytes(arrays)):
            yield self.typed_batch(_slice_columns(declared, rows), _slice_columns(undeclared, rows), lines[rows])

    def convert(self, name: str, sent: RawColumn, on_trial: bool = False) -> Converted:
        """Convert a column. Values that are `on_trial` are not the table's, and leave no trace in the findings."""
        column = self.columns[name]
        styles = {} if on_trial else self._styles
        if name not in styles:
            decimal = self.contract.source.decimal
            utc = name in self.utc_columns
            styles[name] = Style(self.contract, decimal, self.point_may_group, utc=utc, path=name)
        style = replace(styles[name], lacks_connect_schema=True) if self.lacks_connect_schema else styles[name]
        converted = from_cells(sent, column, style) if isinstance(sent, Cells) else from_arrow(sent, column, style)
        while len(style.extra) > self.limits.columns:  # They are only named in a finding, and never stored.
            style.extra.popitem()
        return converted

    def finish(self) -> None:
        """Complete the findings."""
        if self._extra and not self._seen and not self.findings.broken:
            # Were the columns all optional, this would otherwise be served as rows of nothing but nulls.
            self.add_broken(
                f"The file has none of the declared columns ({self._first_names()}). Check that it is the right file "
                "and has one record a row (or, in the contract, give the columns aliases)."
            )
        if is_export(self._extra):
            self.add_broken(
                "This is an export of failing rows: it lacks the other rows, and its cells may be escaped. "
                "Give it to gate amend, and do not deliver it."
            )
        if self._seen is not None:
            given = self._seen | set(self._folder_values)
            self.findings.absent = [name for name in self.columns if name not in given]
            for name in sorted(self._seen.intersection(self._from_folders)):
                self.add_broken(f"Only some records have '{name}', which a folder gives too. Send it in all or none.")
        if self._from_folders:
            self.findings.detected["from_folders"] = ", ".join(self._from_folders)
        nested = [name for style in self._styles.values() for name in style.extra]
        self.findings.extra = shown_names(self.contract, [*self._extra, *nested], self.findings.absent, self._rows)
        self.findings.absent = [name for name in self.findings.absent if name not in self.never_absent]
        for name, style in self._styles.items():
            if "," in style.marks:
                self.findings.detected["decimal"] = ","
            if len(style.marks) > 1:
                self.add_broken(
                    f"'{name}' has decimal commas, so its values like 1.234 may mean 1234. "
                    "Write numbers without thousands separators (or, in the contract, set source.decimal)."
                )
        for flaws in (self.findings.broken, self.findings.suspicious):
            flaws.sort(key=lambda flaw: (flaw.line is None, flaw.line))

    def _record_columns(self, declared: Mapping[str, object], undeclared: Mapping[str, object]) -> None:
        self._seen = (self._seen or set()) | set(declared)
        self._extra.update(dict.fromkeys(undeclared))
        # One message could use up the limit for its whole batch.
        nested = 0 if self.contract.source.topic else sum(len(style.extra) for style in self._styles.values())
        if len(self._seen) + len(self._extra) + nested > self.limits.columns:
            raise over_limit("The file has more columns", self.limits, "columns")

    def typed_batch(self, declared: RawColumns, undeclared: RawColumns, lines: Ints) -> TypedBatch:
        for sent in (*declared.values(), *undeclared.values()):
            self._check_size(sent, lines)
        names = self._schema.names
        nulls = pa.nulls(len(lines), pa.string())
        values = []
        mistyped = {}
        for name in names:
            sent = declared.get(name, nulls)
            if name in self._dictionaries and isinstance(sent, pa.DictionaryArray):
                values.append(sent.cast(TEXT_DICTIONARY))
                continue
            typed = self.convert(name, sent)
            values.append(typed.values)
            if typed.reasons is not None and (failed := typed.failed).any():
                parts = [null_where(raw_text(sent), ~failed), typed.reasons]
                mistyped[name] = pa.StructArray.from_arrays(parts, type=MISTYPED, mask=pc.is_null(typed.reasons))
        others = [raw_text(sent) for sent in undeclared.values()]
        return TypedBatch(
            rows=pa.RecordBatch.from_arrays(values, schema=self._schema),
            lines=from_numpy(lines),
            mistyped=mistyped,
            undeclared=pa.RecordBatch.from_arrays(others, list(undeclared)) if others else None,
            originals=lambda: pa.RecordBatch.from_arrays([raw_text(declared.get(n, nulls)) for n in names], names),
        )

    def _check_size(self, sent: RawColumn, lines: Ints) -> None:
        array = sent.text if isinstance(sent, Cells) else sent
        values = array.dictionary if isinstance(array, pa.DictionaryArray) else array
        if values.get_total_buffer_size() <= self.limits.field_bytes:
            return
        array = canonical(array)
        if pa.types.is_string(array.type) or pa.types.is_binary(array.type):
            if text_lengths(array)[1].max(initial=0) <= self.limits.field_bytes:
                return
            too_long = byte_lengths(array) > self.limits.field_bytes
            if too_long.any():
                raise over_limit("A field has more bytes", self.limits, "field_bytes", int(lines[too_long.argmax()]))


def _check_not_moved(
    header: Sequence[str], names: Sequence[str | None], placed: Mapping[str, int], layout: Layout, line: int | None
) -> None:
    """Refuse a header which shows that a `position` points at another column than the one meant."""
    named = set(names)
    for name, position in placed.items():
        there = names[position] if position < len(names) else None
        if there == name:
            continue
        displaced = there is not None and (there not in layout.declared or names[layout.declared[there]] != there)
        blank = position < len(header) and not header[position].strip()
        if displaced or (name in named and not blank):
            raise Unreadable(
                f"'{name}' has position {position + 1}, but the header shows that the columns have moved. "
                "Correct the position, or ask for the usual order.",
                line,
            )


def raw_text(sent: RawColumn) -> pa.Array:
    return sent.text if isinstance(sent, Cells) else as_text(sent)


def _slice_columns(columns: RawColumns, rows: slice) -> dict[str, RawColumn]:
    return {name: sent[rows] for name, sent in columns.items()}
