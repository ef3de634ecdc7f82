"""How a cell is written in an export of failing rows, so that it comes back unchanged from a spreadsheet."""

import re
from collections.abc import Collection

#: Keys of field metadata: for a column of numbers, and for one that is only shown and never read back.
NUMERIC_MARK, SHOWN_MARK = b"numeric", b"shown"
MAX_CELL_CHARACTERS = 32_767
ROW_ID = "_row_id"
#: An export's own columns. Each has more underscores if the contract has a column of its name.
OWN_COLUMNS = ("_file", "_line", "_rules", "_quarantined", "_contract_version", "_detail", "_message", "_value")
#: These come last, so that the others keep their places for programs that read them by position.
ADDED_COLUMNS = ("_batch", ROW_ID)

# A spreadsheet shows twelve digits or more as 1.23457E+11, and saves what it shows.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,10}")
# In some languages, it takes 1.500 for 1500.
_FRACTION = re.compile(r"(?=.{3,11}\Z)-?(0|[1-9][0-9]*)\.(?![0-9]{3}\Z)[0-9]+")
_WORD_OR_JSON = re.compile(r"[^\W\d]|[{\[]")
# Such as a UUID or a digest. No number or date has digits between letters, and neither a space nor a colon.
_IDENTIFIER = re.compile(r"(?=.*[a-z][0-9-]+[a-z])[0-9][0-9a-z-]*\Z", re.IGNORECASE)
_MONTH = "jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
_DATE = rf"(\w+\W+){{0,2}}({_MONTH})[a-z]*\W*\d"  # Perhaps after a weekday and a day.
_BOOLEAN_OR_DATE = re.compile(rf"(true|false|wahr|falsch|vrai|faux)\s*\Z|{_DATE}", re.IGNORECASE)
_FORMULA_OR_CODE = re.compile(r"\s*[=@]|[\t\r\n']|\s*[+-](?!\d+(\.\d+)?$)|(0\d+|\d{16,}|\d+[eE]\d+)$")
#: What XML cannot hold, and text that a spreadsheet would take for the code of such a character.
_CODED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
XLSX_CODE = re.compile(r"_x([0-9A-Fa-f]{4})_")


def csv_cell(text: str, numeric: bool = False) -> str:
    """The text, behind an apostrophe unless a spreadsheet is known to leave it alone. So is empty text."""
    is_number = _INTEGER.fullmatch(text) or (numeric and _FRACTION.fullmatch(text))
    is_word = (_WORD_OR_JSON.match(text) or _IDENTIFIER.match(text)) and not _BOOLEAN_OR_DATE.match(text)
    return text if is_number or is_word else f"'{text}"


def shown_csv_cell(text: str) -> str:
    """For a cell that is never read back: behind an apostrophe only if it is a formula, or a code such as 007."""
    return f"'{text}" if _FORMULA_OR_CODE.match(text) else text


def xlsx_cell(text: str) -> str:
    """The text in a workbook's own escapes. Empty text is an apostrophe, since an empty cell is null."""
    return _CODED.sub(lambda match: f"_x{ord(match[0]):04X}_", text) or "'"


def from_xlsx_cell(cell: str) -> str:
    return "" if cell == "'" else decode_xlsx_escapes(cell)


def decode_xlsx_escapes(text: str) -> str:
    """The text with a character for each code such as _x000D_. Half of a surrogate pair is none, and stays a code."""
    return XLSX_CODE.sub(lambda code: code[0] if 0xD800 <= int(code[1], 16) < 0xE000 else chr(int(code[1], 16)), text)


def own_column(name: str, declared: Collection[str]) -> str:
    """What an export calls one of its own columns: the producer's keep their names."""
    while name in declared:
        name = f"_{name}"
    return name


def is_export(undeclared: Collection[str]) -> bool:
    """Whether a file with these undeclared columns is an export, by this version or an earlier one."""
    names = {"_" + name.lstrip("_") for name in undeclared if name.startswith("_")}
    return {"_rules", "_quarantined"} <= names or {"_batch", ROW_ID} <= names
