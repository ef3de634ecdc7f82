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
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from openpyxl.cell.text import Text
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.workbook import WorkbookParser
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import ARC_CONTENT_TYPES, ARC_STYLE, ARC_WORKBOOK, SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring, iterparse

from gate_pipeline.intake.exported_rows import decode_xlsx_escapes
from gate_pipeline.intake.flaws import parsing

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref\s*=\s*["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_ROWS_AT_ONCE = 100
#: Excel stops at 1,048,576 rows, but not every writer does.
_MAX_ROWS = 1 << 26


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
        return Range(range(min(top, bottom), max(top, bottom) + 1), range(min(left, right) - 1, max(left, right)))


def _related(archive: ZipFile, part: str, kind: str) -> list[str]:
    """The parts of one kind that a part points at. The package itself is the part with no name."""
    path = get_rels_path(part)  # type: ignore[no-untyped-call]
    if path not in archive.NameToInfo:
        return []
    links = get_dependents(archive, path)
    return [link.target for link in links if link.Type.endswith(f"/{kind}") and link.target in archive.NameToInfo]


class _SharedStrings:
    """The texts that cells refer to by number."""

    def __init__(self, archive: ZipFile, workbook_part: str) -> None:
        self._texts: list[str] = []
        types = fromstring(archive.read(ARC_CONTENT_TYPES))
        listed = [each.attrib["PartName"][1:] for each in types if each.get("ContentType") == SHARED_STRINGS]
        for part in (_related(archive, workbook_part, "sharedStrings") or listed)[:1]:
            with archive.open(part) as stream:
                for _, node in iterparse(stream):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        text = Text.from_tree(node)
                        self._texts.append(text.content if text else "")
                        node.clear()

    def __getitem__(self, index: int) -> str:
        if index < 0:  # A list would give another cell's text.
            raise IndexError(index)
        return self._texts[index]


def _number_formats(archive: ZipFile, workbook_part: str) -> dict[int, str]:
    """The number format of each style. openpyxl's own reader also fails on a bad font, and prints some faults."""
    part = (_related(archive, workbook_part, "styles") or [ARC_STYLE])[0]
    styles = fromstring(archive.read(part) if part in archive.NameToInfo else b"<styleSheet/>")
    own = {int(each.attrib["numFmtId"]): each.attrib["formatCode"] for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    codes = {**BUILTIN_FORMATS, **own}
    ids = [int(style.get("numFmtId", 0)) for style in styles.iterfind("{*}cellXfs/{*}xf")]
    return {index: codes.get(id_, "General") for index, id_ in enumerate(ids or [0])}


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
            archive = self._archive = ZipFile(stream)
            # Each part is found by its relationship. openpyxl looks for some under the names that Excel gives them.
            part = (_related(archive, "", "officeDocument") or [ARC_WORKBOOK])[0]
            book: Any = WorkbookParser(archive, part, keep_links=False)
            book.parse()
            held = {sheet.name: link for sheet, link in book.find_sheets() if link.target in archive.NameToInfo}
            self._parts = {title: link.target for title, link in held.items() if "chartsheet" not in link.Type}
            self._states = {sheet.name: sheet.state for sheet in book.sheets}
            if len(self._states) < len(book.sheets):
                raise ValueError("Two sheets have one name.")
            self._strings = _SharedStrings(archive, part)
            self._formats = _number_formats(archive, part)
            # Some writers store 0 for every formula, and ask Excel to calculate them on opening.
            self._zeros_are_placeholders = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(part)))
        self._epoch = book.wb.epoch
        self._date_styles = {style for style, code in self._formats.items() if is_date_format(code)}
        self._duration_styles = {style for style, code in self._formats.items() if is_timedelta_format(code)}
        self.titles = list(self._parts)
        #: Sheets that the workbook lists but does not hold.
        self.missing = [title for title in self._states if title not in held]
        #: What to add to one of its day numbers to count from 1900, as most workbooks do.
        self.day_offset = 1462 if self._epoch.year == 1904 else 0

    def is_hidden(self, title: str) -> bool:
        return bool(self._states[title] != "visible")

    def rows(self, title: str) -> Iterator[SheetRow]:
        """The rows that hold something, in the order in which they are stored."""
        seen = np.zeros(_MAX_ROWS, np.bool_)  # Only the pages that are written to take memory.
        with parsing("workbook"), self._archive.open(self._parts[title]) as stream:
            strings: Any = self._strings
            parser = _Parser(stream, strings, True, self._epoch, self._date_styles, self._duration_styles)
            stored = parser.parse()
            while True:
                with _parsing_quietly():
                    chunk = [(number, self._cells(cells)) for number, cells in islice(stored, _ROWS_AT_ONCE)]
                    parser.row_dimensions.clear()
                if not chunk:
                    break
                for number, cells in chunk:
                    if cells:
                        if number < 1 or seen[number]:
                            raise ValueError("The row's number is not its own.")
                        seen[number] = True
                        yield number, cells

    def merged_ranges(self, title: str) -> list[Range]:
        """A sheet lists these after its rows. Searching its text for them is far quicker than parsing it twice."""
        references: dict[bytes, None] = {}
        text = b""
        with _parsing_quietly(), self._archive.open(self._parts[title]) as stream:
            while block := stream.read(1 << 20):
                text = text[-200:] + block
                if b"mergeCell" in text:
                    references.update(dict.fromkeys(_MERGED.findall(text)))
            return [Range.parse(reference.decode()) for reference in references]

    def totals_rows(self, title: str, header_line: int) -> set[int]:
        """The rows that the sheet's tables with this header declare to be their totals."""
        lines: set[int] = set()
        with _parsing_quietly():
            for part in _related(self._archive, self._parts[title], "table"):
                table = fromstring(self._archive.read(part))
                rows = Range.parse(table.attrib["ref"]).rows
                if int(table.get("totalsRowCount", 0)) and header_line in (0, rows.start):
                    lines.add(rows[-1])
        return lines

    def _cells(self, stored: list[dict[str, Any]]) -> dict[int, Cell]:
        cells = {}
        for cell in stored:
            value, kind, style = cell["value"], cell["data_type"], cell["style_id"] or 0
            unset = (value is None and kind != "str") or (self._zeros_are_placeholders and value == 0 and kind == "n")
            uncalculated = cell["formula"] and unset
            if value in (None, "") and not uncalculated:
                continue
            if isinstance(value, str) and "_x" in value:
                value = decode_xlsx_escapes(value)
            position = cell["column"] - 1
            if position in cells:
                raise ValueError("Two values are stored for one cell.")
            cells[position] = Cell(value, self._formats[style], kind == "e", uncalculated)
        return cells
