"""What cells alone show of a row: whether it could be a header, and whether the rows below it say that it is."""

import re
from collections.abc import Sequence
from typing import TypeAlias

Texts: TypeAlias = Sequence[str]

#: How many rows below a row are compared with it.
COMPARED_ROWS = 20
#: What programs write for no value.
NULL_WORDS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "NaT", "<NA>", "\\N", "-")
# A year, a month or a day, which may head a column of a wide table.
_PERIOD = re.compile(r"(?:19|20)\d\d(?:[-/.]\d\d?){0,2}|\d\d?[-/.](?:\d\d?[-/.])?(?:19|20)\d\d|\d\d?/\d\d?/\d\d")
# A number with or without a currency sign, a time, or an address. Digits after a zero are a code, as a name can be.
_VALUE = re.compile(r"(?!0\d+$)[-+(\s$£€¥]*\d[\d\s.,'()%$£€¥]*|\S*\s?\d{1,2}:\d\d.*|[^\s@]+@\S+\.\S+")


def is_value(cell: str) -> bool:
    """Whether a cell reads as a value, and not as a column's name."""
    cell = cell.strip()
    return bool(_VALUE.fullmatch(cell[:200])) and not _PERIOD.fullmatch(cell)


def has_digit(cell: str) -> bool:
    return bool(re.search(r"\d", cell))


def columns_below(row: Texts, below: Sequence[Texts]) -> list[tuple[str, list[str]]]:
    """Each filled cell of a row, with the values below it. A repetition of the row is left out."""
    others = [other for other in below[:COMPARED_ROWS] if other != row]
    columns = []
    for position, cell in enumerate(row):
        if cell.strip():
            cells = (other[position].strip() for other in others if position < len(other))
            columns.append((cell.strip(), [value for value in cells if value and value not in NULL_WORDS]))
    return columns


def could_be_names(row: Texts, below: Sequence[Texts]) -> bool:
    """Whether a row holds no value, and no cell that is of a kind with the cells below it."""
    return not any(is_value(cell) or _is_one_of(cell, column) for cell, column in columns_below(row, below))


def heads_values(row: Texts, below: Sequence[Texts]) -> bool:
    """Whether some name stands over nothing but numbers, dates or codes."""
    columns = columns_below(row, below)
    # One year over numbers may be one of them.
    several_periods = sum(bool(_PERIOD.fullmatch(cell)) for cell, _ in columns) > 1
    for cell, column in columns:
        if not column or cell in NULL_WORDS or (_PERIOD.fullmatch(cell) and not several_periods):
            continue
        if all(is_value(value) or _PERIOD.fullmatch(value) for value in column):
            return True
        if not has_digit(cell) and all(map(has_digit, column)):
            return True
    return False


def stands_apart(row: Texts, below: Sequence[Texts]) -> bool:
    """Whether the rows below show a row to be their header: by their values, or by capitals that it lacks."""
    columns = columns_below(row, below)
    lower_case = all(cell.islower() for cell, _ in columns)
    capitals = any(column and all(value[0].isupper() for value in column) for _, column in columns)
    return heads_values(row, below) or (lower_case and capitals)


def _is_one_of(cell: str, column: Texts) -> bool:
    if not column:
        return False
    if _PERIOD.fullmatch(cell):
        return all(map(_PERIOD.fullmatch, column))
    return cell in column or (has_digit(cell) and _outline(cell) == _outline(column[0]))


def _outline(cell: str) -> str:
    return re.sub(r"\d", "9", cell)
