"""A workbook's cells, exactly as they are stored.

This goes one level below openpyxl's read-only sheets, which stop at a stale dimension, drop rows that are
out of order, cannot tell a formula with no value from an empty cell, and garble escaped characters.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from types import SimpleNamespace
from typing import IO, Any
from zipfile import ZipFile

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.reader.workbook import WorkbookParser
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import ARC_STYLE, ARC_WORKBOOK, SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring, iterparse

from gate_pipeline.intake.flaws import parsing

_ESCAPED = re.compile(r"_x((?![dD][89a-fA-F])[0-9a-fA-F]{4})_")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_ROWS_AT_ONCE = 100


@dataclass(slots=True)
class Cell:
    value: Any
    number_format: str
    error: bool
    #: A formula whose result was never worked out.
    uncalculated: bool


#: A row's number, and its cells that hold something by their position from 0.
SheetRow = tuple[int, dict[int, Cell]]


@dataclass(frozen=True)
class Range:
    """A block of cells. Rows count from 1 and columns from 0, as in `SheetRow`."""

    rows: range
    columns: range

    @staticmethod
    def parse(reference: str) -> "Range":
        left, top, right, bottom = (int(bound or 1) for bound in range_boundaries(reference))
        return Range(range(top, bottom + 1), range(left - 1, right))


def _related(archive: ZipFile, part: str, kind: str) -> list[str]:
    """The parts of one kind that a part points at. The package itself is the part with no name."""
    path = get_rels_path(part)  # type: ignore[no-untyped-call]
    if path not in archive.NameToInfo:
        return []
    links = get_dependents(archive, path)
    return [link.target for link in links if link.Type.endswith(f"/{kind}") and link.target in archive.NameToInfo]


class _Reader(ExcelReader):
    """Finds each part by its relationship. openpyxl looks for some under the names that Excel gives them."""

    def read(self) -> None:
        self.read_manifest()
        self.workbook_part = (_related(self.archive, "", "officeDocument") or [ARC_WORKBOOK])[0]
        self.read_strings()
        self.parser = WorkbookParser(self.archive, self.workbook_part, keep_links=False)
        self.parser.parse()
        book: Any = self.parser.wb
        book._sheets = []
        book._data_only = book._read_only = True
        book._archive = self.archive
        self.wb = book
        styles = (_related(self.archive, self.workbook_part, "styles") or [ARC_STYLE])[0]
        renamed: Any = SimpleNamespace(read=lambda _: self.archive.read(styles))
        apply_stylesheet(renamed, book)
        self.read_worksheets()

    def read_strings(self) -> None:
        parts = _related(self.archive, self.workbook_part, "sharedStrings")
        if not parts and (listed := self.package.find(SHARED_STRINGS)):  # type: ignore[no-untyped-call]
            parts = [listed.PartName[1:]]
        if not parts:
            return
        with self.archive.open(parts[0]) as stream:
            for _, node in iterparse(stream):
                if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                    text = Text.from_tree(node)
                    self.shared_strings.append(text.content if text else "")
                    node.clear()


class _Parser(WorkSheetParser):
    def parse_cell(self, element: Any) -> dict[str, Any]:
        return {**super().parse_cell(element), "formula": element.find(FORMULA_TAG) is not None}


@contextmanager
def _parsing_quietly() -> Iterator[None]:
    """openpyxl warns of every feature that it could not save again."""
    with parsing("workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class Workbook:
    def __init__(self, stream: IO[bytes]) -> None:
        with _parsing_quietly():
            reader = _Reader(stream, read_only=True, data_only=True, keep_links=False)
            reader.read()
            # Some writers store 0 for every formula, and ask Excel to calculate them on opening.
            settings = reader.archive.read(reader.workbook_part)
            self._zeros_are_placeholders = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))
            self._archive = reader.archive
            self._book: Any = reader.wb
            self._sheets: dict[str, Any] = {sheet.title: sheet for sheet in self._book.worksheets}
            #: Sheets that the workbook lists but does not hold.
            self.missing = [sheet.name for sheet in reader.parser.sheets if sheet.name not in self._book.sheetnames]
        self._formats: dict[int, str] = {}
        #: What to add to one of its day numbers to count from 1900, as most workbooks do.
        self.day_offset = 1462 if self._book.epoch.year == 1904 else 0

    @property
    def titles(self) -> list[str]:
        return list(self._sheets)

    def is_hidden(self, title: str) -> bool:
        return bool(self._sheets[title].sheet_state != "visible")

    def rows(self, title: str) -> Iterator[SheetRow]:
        """The rows that hold something."""
        sheet = self._sheets[title]
        book = self._book
        with _parsing_quietly():
            stream = sheet._get_source()
        with stream:
            parser = _Parser(
                stream, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
            )
            stored = parser.parse()
            while True:
                with _parsing_quietly():
                    chunk = [(number, self._cells(sheet, cells)) for number, cells in islice(stored, _ROWS_AT_ONCE)]
                    parser.row_dimensions.clear()
                if not chunk:
                    break
                yield from (row for row in chunk if row[1])

    def merged_ranges(self, title: str) -> list[Range]:
        """A sheet lists these after its rows. Searching its text for them is far quicker than parsing it twice."""
        references: dict[bytes, None] = {}
        text = b""
        with _parsing_quietly(), self._sheets[title]._get_source() as stream:
            while block := stream.read(1 << 20):
                text = text[-200:] + block
                if b"mergeCell" in text:
                    references.update(dict.fromkeys(_MERGED.findall(text)))
            return [Range.parse(reference.decode()) for reference in references]

    def totals_rows(self, title: str, header_line: int) -> set[int]:
        """The rows that the sheet's tables with this header declare to be their totals."""
        lines: set[int] = set()
        with _parsing_quietly():
            for part in _related(self._archive, self._sheets[title]._worksheet_path, "table"):
                table = fromstring(self._archive.read(part))
                rows = Range.parse(table.attrib["ref"]).rows
                if int(table.get("totalsRowCount", 0)) and header_line in (0, rows.start):
                    lines.add(rows[-1])
        return lines

    def _cells(self, sheet: Any, stored: list[dict[str, Any]]) -> dict[int, Cell]:
        cells = {}
        for cell in stored:
            value, kind, style = cell["value"], cell["data_type"], cell["style_id"] or 0
            unset = (value is None and kind != "str") or (self._zeros_are_placeholders and value == 0 and kind == "n")
            uncalculated = cell["formula"] and unset
            if value in (None, "") and not uncalculated:
                continue
            if isinstance(value, str) and "_x" in value:
                value = _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
            if style not in self._formats:
                self._formats[style] = ReadOnlyCell(sheet, 1, 1, None, style_id=style).number_format
            cells[cell["column"] - 1] = Cell(value, self._formats[style], kind == "e", uncalculated)
        return cells
