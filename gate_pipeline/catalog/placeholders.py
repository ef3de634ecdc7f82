"""Filling the `{placeholders}` of a shared rule. In SQL, a value becomes a name or a literal, and nothing else."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from gate_pipeline import settings
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.quoting import quoted, sql_value
from gate_pipeline.contract.rules import BOUNDS

Argument = str | list[str]

_SQL_KEYS = {("assert",), ("where",), ("metric",), ("violations",), ("reconcile", "query")}
_BOUND_KEYS = {(key,) for key in BOUNDS}
# \p{Lu} and \x{FF} belong to a regular expression. {{name}} stands for the text {name}.
_PLACEHOLDER = re.compile(r"\{(?P<escaped>\{[A-Za-z_]\w*\})\}|(?<!\\[pPx])\{(?P<name>[A-Za-z_]\w*)\}", re.ASCII)
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)
_SQL_PIECE = re.compile(
    r"(?P<comment>--[^\r\n]*|/\*(?:(?!/\*|\*/).)*+\*/)"
    r"|(?P<quoted>'(?:[^']|'')*+'|\"(?:[^\"]|\"\")*+\")"
    r"|(?P<unclear>/\*|\$\w*\$|\$(?=\{)|(?<![A-Za-z_])[eE]'|['\"])"
    rf"|{_PLACEHOLDER.pattern}",
    re.DOTALL,
)


class PlaceholderError(ValueError):
    """Why the values of `with` cannot fill a definition."""


def names_in(definition: Any) -> set[str]:
    """The placeholders anywhere in a definition."""
    if isinstance(definition, dict | list):
        return set().union(*map(names_in, definition.values() if isinstance(definition, dict) else definition))
    return {found["name"] for found in _PLACEHOLDER.finditer(str(definition)) if found["name"]}


class Arguments:
    """The values of one `with`, in a contract that has these columns."""

    def __init__(self, values: Mapping[str, Argument], columns: Collection[str]) -> None:
        self._values = values
        self._columns = columns
        self._characters_left = settings.MAX_CONTRACT_BYTES.read()

    def fill(self, value: Any, where: KeyPath) -> Any:
        """The value of a rule's key, with its placeholders filled."""
        if isinstance(value, dict):
            return {key: self.fill(item, (*where, key)) for key, item in value.items()}
        if isinstance(value, list):
            filled = (self.fill(item, where) for item in value)
            return [each for item in filled for each in (item if isinstance(item, list) else [item])]
        if value is None or not _PLACEHOLDER.search(value):
            return value
        whole = _whole_placeholder(value)
        is_number = whole and _NUMBER.fullmatch(str(self._value(whole)))
        if where in _SQL_KEYS or (where in _BOUND_KEYS and not is_number):
            return _SQL_PIECE.sub(self._sql_piece, value)
        return self._value(whole) if whole else self._in_text(value, self._joined)

    def _value(self, name: str) -> Argument:
        if name not in self._values:
            raise PlaceholderError(f"It needs a value for {{{name}}}. Add  with: {{{name}: ...}}")
        value = self._values[name]
        self._characters_left -= len(str(value))
        if self._characters_left < 0:
            raise PlaceholderError("With its values filled in, it is too long. Raise GATE_MAX_CONTRACT_BYTES.")
        return value

    def _items(self, name: str) -> list[str]:
        value = self._value(name)
        return value if isinstance(value, list) else [value]

    def _joined(self, name: str) -> str:
        return ", ".join(self._items(name))

    def _single(self, name: str) -> str:
        value = self._value(name)
        if isinstance(value, list):
            raise PlaceholderError(f"{{{name}}} is only a part of a quoted text, so it takes one value, not a list.")
        return value

    def _in_text(self, text: str, value_of: Callable[[str], str]) -> str:
        return _PLACEHOLDER.sub(lambda found: found["escaped"] or value_of(found["name"]), text)

    def _sql_piece(self, piece: re.Match[str]) -> str:
        if piece["unclear"]:
            raise PlaceholderError(
                f"Its SQL holds {piece[0]}, which leaves unclear what is quoted. With placeholders, use plain quotes "
                "that are closed, and no comment within a comment."
            )
        if piece["name"]:
            return ", ".join(map(self._name_or_number, self._items(piece["name"])))
        if not piece["quoted"]:
            return piece["escaped"] or piece[0]
        mark, inner = piece[0][0], piece[0][1:-1]
        if whole := _whole_placeholder(inner):
            return ", ".join(map(quoted if mark == '"' else sql_value, self._items(whole)))
        return mark + self._in_text(inner, lambda name: self._single(name).replace(mark, mark * 2)) + mark

    def _name_or_number(self, value: str) -> str:
        if not _NUMBER.fullmatch(value):
            return quoted(value)
        if value in self._columns:
            raise PlaceholderError(
                f"{value} is both a number and a column. In the library, put double quotes around the placeholder."
            )
        # After another minus, a bare one would start a comment.
        return f"({value})" if value.startswith("-") else value


def _whole_placeholder(text: str) -> str | None:
    found = _PLACEHOLDER.fullmatch(text.strip("\n"))
    return found["name"] if found else None
