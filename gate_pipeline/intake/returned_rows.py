"""Reading an export of failing rows that someone has corrected, and telling their edits from a spreadsheet's."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.common.redaction import MASK
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.types import NUMERIC
from gate_pipeline.errors import UsageError
from gate_pipeline.intake.exported_rows import (
    MAX_CELL_CHARACTERS,
    ROW_ID,
    XLSX_CODE,
    csv_cell,
    from_xlsx_cell,
    xlsx_cell,
)
from gate_pipeline.intake.flaws import Unreadable, parsing
from gate_pipeline.intake.jsontext import refuse_repeated_keys
from gate_pipeline.intake.values.arrow_text import as_text

#: A row's number as its editor shows it, and its cells by column. Text is `str`, and an empty cell None.
Record = tuple[int, dict[str, Any]]

_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?")
#: How a spreadsheet saves what it took for a number, a date, a time or a boolean. It puts no zero before a number.
_CONVERTED = re.compile(
    r"(?!0\d+\Z)[-($€£]*\d[\d\W]*([AP]M)?|\d\d?\W+\w{3}(\W\d+)?|[A-Z][a-z]{2}-\d\d|TRUE|FALSE|WAHR|FALSCH"
)
_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?]|#{3,})")
_SPREADSHEET_DIGITS = 15
_SPREADSHEETS = (".csv", ".xlsx")


class DoubtfulCell(Exception):
    """Why a cell cannot be taken back. It never quotes the value, which may be classified."""


class NotText(str):
    """Why a cell holds no value that can be taken back."""


@dataclass(frozen=True)
class ReturnedFile:
    path: Path
    #: The contract's decimal mark, by which corrected numbers are read.
    decimal: str | None

    @property
    def format(self) -> str:
        return self.path.suffix.lower()

    def records(self) -> Iterator[Record]:
        if self.format not in _READERS:
            raise UsageError(f"The file of amended rows must end in one of: {', '.join(_READERS)}.")
        if not self.path.is_file():
            raise UsageError(f"There is no file {self.path}. Export the rows with gate show --rows, and correct them.")
        try:
            yield from _READERS[self.format](self.path)
        except UnicodeError:
            advice = "Save it as CSV UTF-8, or use .xlsx" if self.format == ".csv" else "Save it as UTF-8"
            raise UsageError(f"{self.path.name} is not UTF-8, so it may have lost characters. {advice}.") from None
        except Unreadable as error:
            place = f", row {error.line}" if error.line else ""
            raise UsageError(f"{self.path.name}{place}: {error.message}") from None

    def is_unchanged(self, cell: Any, exported: str | None, kind: str = "string") -> bool:
        """Whether the cell is the export of that text, as written or as a spreadsheet saves it again."""
        if cell is None or exported is None:
            return cell is exported
        has_fraction = kind in NUMERIC and kind != "integer"
        if has_fraction and self.format in _SPREADSHEETS and _is_same_number(str(cell), exported):
            return True
        if not isinstance(cell, str):
            return type(cell) is int and str(cell) == exported
        if self.format not in _SPREADSHEETS:
            return cell == exported
        # A spreadsheet saves either format as the other.
        forms = {csv_cell(exported), xlsx_cell(exported)}
        if self.format == ".xlsx" or not exported.startswith("'"):
            forms.add(exported)
        else:
            forms.discard(exported)
        readings = {cell, from_xlsx_cell(cell)} if self.format == ".xlsx" else {cell}
        return not {*map(_one_line_end, forms)}.isdisjoint(map(_one_line_end, readings))

    def edited_text(self, cell: Any, exported: str | None, column: Column) -> str | None:
        """What a changed cell means. Raises `DoubtfulCell` if that may not be what its editor typed."""
        if cell is None:
            return None
        if isinstance(cell, NotText):
            raise DoubtfulCell(cell)
        old = exported or ""
        if not isinstance(cell, str):
            return self._typed_text(cell, column)
        is_fragile = "\x00" in old or (self.format == ".xlsx" and XLSX_CODE.search(old))
        if is_fragile and self.format in _SPREADSHEETS:
            raise DoubtfulCell("had a NUL or a code like _x0020_, which a spreadsheet may drop. Use .jsonl or .parquet")
        text = cell
        if self.format == ".csv":
            text = _from_csv_cell(cell, old, column)
        elif self.format == ".xlsx":
            text = from_xlsx_cell(cell)
            if text.startswith("'") and not old.startswith("'"):
                raise DoubtfulCell("starts with an apostrophe, which would be served. Remove it, or use .jsonl")
        if MASK in text and MASK not in old and (column.classified or text.strip() == MASK):
            raise DoubtfulCell(f"holds {MASK}, which is how reports mask a value. Type the real one")
        if self.decimal == "," and column.kind in NUMERIC and "." in text and "," not in text:
            raise DoubtfulCell("has a point, and source.decimal is a comma. Write it like 1234,5")
        return text

    def _typed_text(self, cell: Any, column: Column) -> str:
        """A number, boolean or date, which only a column of that type takes."""
        if isinstance(cell, bool):
            if column.kind == "boolean":
                return str(cell).lower()
        elif isinstance(cell, int | float | Decimal) and column.kind in NUMERIC:
            number = Decimal(str(cell))
            may_be_rounded = self.format == ".xlsx" or isinstance(cell, float)
            if may_be_rounded and len(number.as_tuple().digits) >= _SPREADSHEET_DIGITS:
                raise DoubtfulCell("is a number too long to have been kept exactly. Enter it as text")
            return f"{number:f}".replace(".", self.decimal or ".")
        elif isinstance(cell, datetime) and column.kind == "date" and cell.time() == time() and not column.format:
            return cell.date().isoformat()
        raise DoubtfulCell("was saved as a number, a date or a boolean, which may have changed it. Enter it as text")


def _is_same_number(cell: str, exported: str) -> bool:
    """Whether a number that was exported with no apostrophe is only written shorter, as 1.5 for 1.50."""
    was_bare = _NUMBER.fullmatch(exported) and csv_cell(exported, numeric=True) == exported
    is_shorter = _NUMBER.fullmatch(cell) and "," not in cell and len(cell) <= len(exported)
    return bool(was_bare and is_shorter and Decimal(cell) == Decimal(exported))


def _one_line_end(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _from_csv_cell(cell: str, old: str, column: Column) -> str:
    if len(old) >= MAX_CELL_CHARACTERS and old.startswith(cell.removeprefix("'")):
        raise DoubtfulCell("is cut short, as a spreadsheet cuts long text. Use .jsonl or .parquet")
    if cell.startswith("'"):
        text = cell[1:]
        is_needless = csv_cell(text) == text and csv_cell(old) == old and not _CONVERTED.fullmatch(text)
        if is_needless or cell == old:
            raise DoubtfulCell("starts with an apostrophe. Remove it, or write two if the value starts with one")
        return text
    meant = "If it is meant, put an apostrophe before it in a text editor, or use .xlsx"
    if len(cell) == len(old) and all(a == b or (a == "?" and not b.isascii()) for a, b in zip(cell, old, strict=True)):
        raise DoubtfulCell("has ? in place of letters, as in a file that was not saved as UTF-8. Save it as CSV UTF-8")
    if _ERROR.fullmatch(cell):
        raise DoubtfulCell(f"is a spreadsheet's error. {meant}")
    if column.kind in NUMERIC and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell):
        raise DoubtfulCell(f"has a point that a spreadsheet may have put between thousands. {meant}")
    if _NUMBER.fullmatch(cell) and "E+" in cell:
        raise DoubtfulCell(f"is written as a spreadsheet shortens a long number. {meant}")
    if column.kind == "string" and _CONVERTED.fullmatch(cell):
        raise DoubtfulCell(f"may have lost zeros, or been made a number or a date by a spreadsheet. {meant}")
    if re.fullmatch(r"-?\d{15}0+", cell):
        raise DoubtfulCell(f"has only zeros after 15 digits, as a spreadsheet rounds a number. {meant}")
    return cell


def _is_row_id(name: object) -> bool:
    return isinstance(name, str) and name.strip().endswith(ROW_ID)


def _below_header(rows: Iterator[Sequence[Any]], full_width: bool) -> Iterator[Record]:
    numbered = enumerate(rows, 1)
    header = next((cells for _, cells in numbered if any(map(_is_row_id, cells))), None)
    if header is None:
        raise _no_row_id()
    names = [name.strip().removeprefix("'") if isinstance(name, str) else "" for name in header]
    given = list(filter(None, names))
    if len(set(given)) < len(given):
        raise Unreadable("Two columns have the same name. Remove the one that is not meant.")
    width = max(index for index, name in enumerate(names) if name) + 1
    for number, cells in numbered:
        values = [None if cell == "" else cell for cell in cells]
        if not any(str(value).strip() for value in values if value is not None):
            continue
        if (full_width and len(values) < width) or any(value is not None for value in values[width:]):
            raise Unreadable("It has more or fewer cells than the header. Check its quotes and separators.", number)
        values += [None] * width
        yield number, {name: value for name, value in zip(names, values, strict=False) if name}


def _no_row_id() -> Unreadable:
    return Unreadable(
        f"It has no column {ROW_ID}, so nothing says which rows it corrects. "
        "Export them with gate show --rows, and keep that column."
    )


def _open_text(path: Path, newline: str) -> TextIO:
    with path.open("rb") as file:
        is_wide = file.read(2) in (b"\xff\xfe", b"\xfe\xff")
    return path.open(encoding="utf-16" if is_wide else "utf-8-sig", newline=newline)


def _read_csv(path: Path) -> Iterator[Record]:
    with _open_text(path, "") as file:
        beside_id = (re.search(rf'([,;\t|])"?_*{ROW_ID}|{ROW_ID}"?([,;\t|])', line) for line in file)
        found = next(filter(None, beside_id), None)
    if found is None:
        raise _no_row_id()
    csv.field_size_limit(max(csv.field_size_limit(), path.stat().st_size))
    with _open_text(path, "") as file:
        try:
            yield from _below_header(csv.reader(file, delimiter=found[1] or found[2], strict=True), full_width=True)
        except csv.Error:
            raise Unreadable("A quote is stray or never closed. Correct it, or export the rows again.") from None


def _read_xlsx(path: Path) -> Iterator[Record]:
    from openpyxl import load_workbook

    def value_of(cell: Any) -> Any:
        return NotText("is a formula or an error. Paste its value") if cell.data_type in "fe" else cell.value

    with path.open("rb") as file, parsing("workbook"):
        sheets = []
        for sheet in load_workbook(file, read_only=True).worksheets:
            sheet.reset_dimensions()
            if any(any(map(_is_row_id, row)) for row in sheet.iter_rows(max_row=20, values_only=True)):
                sheets.append(sheet)
        if len(sheets) > 1:
            raise Unreadable("Several sheets hold exported rows. Keep only the one that is meant.")
        rows = ([value_of(cell) for cell in row] for sheet in sheets for row in sheet.iter_rows())
        yield from _below_header(rows, full_width=False)


def _read_jsonl(path: Path) -> Iterator[Record]:
    nested = NotText("is a list or an object. Write it as JSON in a string, as the export does")
    with _open_text(path, "\n") as file:
        for number, line in enumerate(file, 1):
            try:
                row = json.loads(line.strip() or "{}", parse_float=Decimal, object_pairs_hook=refuse_repeated_keys)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise Unreadable("It is not one JSON object, with each key once.", number)
            if row and not any(map(_is_row_id, row)):
                raise _no_row_id()
            if row:
                yield number, {name: nested if isinstance(cell, list | dict) else cell for name, cell in row.items()}


def _read_parquet(path: Path) -> Iterator[Record]:
    def values_of(column: pa.Array) -> list[Any]:
        is_text = pa.types.is_temporal(column.type) or pa.types.is_nested(column.type)
        return list((as_text(column) if is_text else column).to_pylist())

    with parsing("Parquet file"), pq.ParquetFile(path) as file:
        names = file.schema_arrow.names
        if not any(map(_is_row_id, names)):
            raise _no_row_id()
        rows = (row for batch in file.iter_batches() for row in zip(*map(values_of, batch.columns), strict=True))
        yield from enumerate((dict(zip(names, row, strict=True)) for row in rows), 1)


_READERS: dict[str, Callable[[Path], Iterator[Record]]] = {
    ".csv": _read_csv,
    ".xlsx": _read_xlsx,
    ".jsonl": _read_jsonl,
    ".parquet": _read_parquet,
}
