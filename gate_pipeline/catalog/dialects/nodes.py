"""Reading a foreign document, and writing native data, without losing the line of anything."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.scalars import is_number
from gate_pipeline.contract.yaml_document import Document, describe_value, entries_below, no_value_message
from gate_pipeline.errors import did_you_mean

_T = TypeVar("_T")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Node:
    """An entry of the document. It is false when absent or null. Reading it as the wrong type raises."""

    document: Document
    where: KeyPath
    value: Any

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Node":
        return Node(self.document, (*self.where, key), self._map().get(key))

    @property
    def line(self) -> int:
        return self.document.line(self.where)

    @property
    def is_map(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def label(self) -> str:
        name = next((step for step in reversed(self.where) if isinstance(step, str)), "the contract")
        return f"An entry of '{name}'" if self.where and isinstance(self.where[-1], int) else f"'{name}'"

    def refuse(self, message: str) -> NoReturn:
        self.document.refuse(self.where, message)

    def _refuse_type(self, what: str) -> NoReturn:
        if not self:
            self.refuse(f"{self.label} is missing or empty. Give {what}.")
        self.refuse(f"{self.label} must be {what}, not {describe_value(self.value)}.")

    def _map(self) -> dict[str, Any]:
        if self and not self.is_map:
            self._refuse_type("a map of keys")
        return self.value or {}

    def items(self) -> list[tuple[str, "Node"]]:
        return [(key, self[key]) for key in self._map()]

    def entries(self) -> list["Node"]:
        if self and not isinstance(self.value, list):
            self._refuse_type("a list")
        return [Node(self.document, (*self.where, index), item) for index, item in enumerate(self.value or ())]

    def as_list(self) -> list["Node"]:
        """A list's entries, or a single text as the only one."""
        return [self] if isinstance(self.value, str) else self.entries()

    def text(self) -> str:
        if not isinstance(self.value, str):
            self._refuse_type("text")
        return self.value

    def texts(self) -> list[str]:
        return [entry.text() for entry in self.as_list()]

    def number(self) -> str:
        if not (isinstance(self.value, str) and is_number(self.value)):
            self._refuse_type("a number")
        return self.value

    def count(self) -> int:
        if not (isinstance(self.value, str) and re.fullmatch(r"[0-9]{1,18}", self.value)):
            self._refuse_type("a whole number")
        return int(self.value)

    def flag(self, default: bool = False) -> bool:
        if self and str(self.value).lower() not in _FLAGS:
            self._refuse_type("true or false")
        return _FLAGS[self.value.lower()] if self else default

    def choice(self, meanings: Mapping[str, _T], default: _T | None = None) -> _T:
        if not self and default is not None:
            return default
        if self.text().lower() not in meanings:
            self.refuse(f"{self.label} cannot be '{self.value}'.{did_you_mean(self.value, meanings)}")
        return meanings[self.value.lower()]

    def one_of(self, words: Iterable[str], default: str | None = None) -> str:
        return self.choice({word: word for word in words}, default)

    def check_keys(self, constraints: str, optional: str = "") -> None:
        """Refuse a key in neither space-separated list, as it could be a constraint, and a constraint with no value."""
        known = f"{constraints} {optional}".split()
        problems = []
        for key, node in self.items():
            if key not in known:
                problems.append((node.where, f"Unknown key '{key}'.{did_you_mean(key, known)}"))
            elif not node and key in constraints.split():
                problems.append((node.where, no_value_message(key)))
        self.document.refuse_any(problems)

    def one_line(self) -> str:
        """The entry on one line, to quote in a rule that cannot be run."""
        if self.is_map:
            return "{" + ", ".join(f"{key}: {node.one_line()}" for key, node in self.items()) + "}"
        if isinstance(self.value, list):
            return "[" + ", ".join(node.one_line() for node in self.entries()) + "]"
        return " ".join(self.value.split()) if self else "null"


class Block(dict[str, Any]):
    """A map of native keys that knows the source line of each."""

    def __init__(self, node: Node, values: Mapping[str, Any] | None = None) -> None:
        super().__init__(values or {})
        self.line = node.line
        self.lines: dict[str, int] = {}

    def put(self, key: str, value: Any, node: Node) -> None:
        self[key] = value
        self.lines[key] = node.line

    def copy_text(self, key: str, node: Node) -> None:
        if node and node.text().strip():
            self.put(key, node.text(), node)

    def ensure_block(self, key: str, node: Node) -> "Block":
        inner: Block = self.setdefault(key, Block(node))
        return inner

    def overlay(self, settings: Node, replacing: Iterable[str] = ()) -> None:
        """Add native keys. They may not contradict the contract, or an edit to it would have no effect."""
        for key, node in settings.items():
            existing, native = self.get(key), _to_native(node)
            if existing is None or key in replacing:
                self.put(key, native, node)
            elif isinstance(existing, Block):
                existing.overlay(node)
            elif key in ("rules", "consumers", "aliases") and isinstance(existing, list):
                existing.extend(_to_native(entry) for entry in node.as_list())
            elif existing != native and not (existing is True and node.flag()):
                line = self.lines.get(key, self.line)
                node.refuse(f"The gate setting '{key}' contradicts line {line}. Keep one of them.")


def by_spelling(spellings: Mapping[str, str], separator: str = " ") -> dict[str, str]:
    """Invert a table of each meaning's spellings, so that a spelling looks up its meaning."""
    return {word: meaning for meaning, words in spellings.items() for word in words.split(separator)}


def _to_native(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_to_native(entry) for entry in node.entries()]
    if not node.is_map:
        return node.value
    block = Block(node)
    for key, child in node.items():
        block.put(key, _to_native(child), child)
    return block


def lines_of(data: Block) -> dict[KeyPath, int]:
    lines: dict[KeyPath, int] = {}
    for where, block in (((), data), *entries_below(data)):
        if isinstance(block, Block):
            lines |= {where: block.line} | {(*where, key): line for key, line in block.lines.items()}
    return lines
