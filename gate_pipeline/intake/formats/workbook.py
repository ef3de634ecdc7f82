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

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import ARC_WORKBOOK, SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from gate_pipeline.intake.flaws import parsing

_ESCAPED = re.compile(r"_x((?![dD][89a-fA-F])[0-9a-fA-F]{4})_")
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


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):  # type: ignore[no-untyped-call]
            with self.archive.open(part.PartName[1:]) as stream:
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
            settings = reader.archive.read(ARC_WORKBOOK) if ARC_WORKBOOK in reader.valid_files else b""
            self._zeros_are_placeholders = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))
            self._book: Any = reader.wb
            self._sheets: dict[str, Any] = {sheet.title: sheet for sheet in self._book.worksheets}
            #: Sheets that the workbook lists but does not hold.
            self.missing = [sheet.name for sheet in reader.parser.sheets if sheet.name not in self._book.sheetnames]
        self._formats: dict[int, str] = {}
        #: The first and last row of each merged range in the sheet that was last read to its end.
        self.merged_ranges: list[tuple[int, int]] = []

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
        ranges = parser.merged_cells.mergeCell if parser.merged_cells else ()
        self.merged_ranges = [(merged.min_row, merged.max_row) for merged in ranges]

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
