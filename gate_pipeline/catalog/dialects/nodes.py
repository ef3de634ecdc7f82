"""Reading a foreign document, and writing native data, without losing the line of anything."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from gate_pipeline.contract.scalars import is_number
from gate_pipeline.contract.yaml_document import Document, Where
from gate_pipeline.errors import ContractError, did_you_mean

_FLAGS = {"true": "true", "yes": "true", "on": "true", "false": "", "no": "", "off": ""}


@dataclass(frozen=True)
class Node:
    """An entry of the document. It is false when absent or null, and says so when it has the wrong shape."""

    document: Document
    where: Where
    value: Any

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Node":
        return Node(self.document, (*self.where, key), self._map().get(key))

    @property
    def line(self) -> int:
        return self.document.problem(self.where, "").line or 1

    @property
    def label(self) -> str:
        name = next((step for step in reversed(self.where) if isinstance(step, str)), "the contract")
        return f"An entry of '{name}'" if self.where and isinstance(self.where[-1], int) else f"'{name}'"

    def refuse(self, message: str) -> NoReturn:
        raise ContractError([self.document.problem(self.where, message)])

    def _expected(self, what: str) -> NoReturn:
        if not self:
            self.refuse(f"{self.label} is missing or empty. Give {what}.")
        shown = f"'{self.value}'"
        if not isinstance(self.value, str):
            shown = "a list" if isinstance(self.value, list) else "a map"
        self.refuse(f"{self.label} must be {what}, not {shown}.")

    def _map(self) -> dict[str, Any]:
        if self and not isinstance(self.value, dict):
            self._expected("a map of keys")
        return self.value or {}

    def items(self) -> list[tuple[str, "Node"]]:
        return [(key, self[key]) for key in self._map()]

    def entries(self) -> list["Node"]:
        if self and not isinstance(self.value, list):
            self._expected("a list")
        return [Node(self.document, (*self.where, at), each) for at, each in enumerate(self.value or ())]

    def listed(self) -> list["Node"]:
        """A list's entries, or a single text as the only one."""
        return [self] if isinstance(self.value, str) else self.entries()

    def text(self) -> str:
        if not isinstance(self.value, str):
            self._expected("text")
        return self.value

    def texts(self) -> list[str]:
        return [each.text() for each in self.listed()]

    def number(self) -> str:
        if not (isinstance(self.value, str) and is_number(self.value)):
            self._expected("a number")
        return self.value

    def count(self) -> int:
        if not (isinstance(self.value, str) and re.fullmatch(r"[0-9]{1,18}", self.value)):
            self._expected("a whole number")
        return int(self.value)

    def flag(self, default: bool = False) -> bool:
        if self and str(self.value).lower() not in _FLAGS:
            self._expected("true or false")
        return bool(_FLAGS[self.value.lower()]) if self else default

    def choice(self, meanings: Mapping[str, str], default: str = "") -> str:
        if not self and default:
            return default
        if self.text().lower() not in meanings:
            self.refuse(f"{self.label} cannot be '{self.value}'.{did_you_mean(self.value, meanings)}")
        return meanings[self.value.lower()]

    def only(self, constraints: str, optional: str = "") -> None:
        """Refuse any other key, which could be a constraint, and a constraint that has lost its value."""
        known, problems = f"{constraints} {optional}".split(), []
        for key, node in self.items():
            if key not in known:
                problems.append(self.document.problem(node.where, f"Unknown key '{key}'.{did_you_mean(key, known)}"))
            elif not node and key in constraints.split():
                message = f"'{key}' has no value. Give one, quoted if it starts with #, or remove the key."
                problems.append(self.document.problem(node.where, message))
        if problems:
            raise ContractError(problems)

    def words(self) -> str:
        """The entry on one line, to quote in a rule that cannot be run."""
        if isinstance(self.value, dict):
            return "{" + ", ".join(f"{key}: {node.words()}" for key, node in self.items()) + "}"
        if isinstance(self.value, list):
            return "[" + ", ".join(node.words() for node in self.entries()) + "]"
        return " ".join(self.value.split()) if self else "null"


class Block(dict[str, Any]):
    """A map of native keys that knows the source line of each."""

    def __init__(self, node: Node, values: Mapping[str, Any] | None = None) -> None:
        super().__init__(values or {})
        self.line = node.line
        self.lines: dict[str, int] = {}

    def put(self, key: str, value: Any, node: Node) -> None:
        self[key], self.lines[key] = value, node.line

    def copy_text(self, key: str, node: Node) -> None:
        if node and node.text().strip():
            self.put(key, node.text(), node)

    def block(self, key: str, node: Node) -> "Block":
        inner: Block = self.setdefault(key, Block(node))
        return inner

    def overlay(self, settings: Node, replacing: Iterable[str] = ()) -> None:
        """Add native keys. They may not contradict the contract, or an edit to it would have no effect."""
        for key, node in settings.items():
            given, native = self.get(key), _native(node)
            if given is None or key in replacing:
                self.put(key, native, node)
            elif isinstance(given, Block):
                given.overlay(node)
            elif key in ("rules", "consumers", "aliases") and isinstance(given, list):
                given.extend(_native(each) for each in node.listed())
            elif given != native and not (given is True and node.flag()):
                line = self.lines.get(key, self.line)
                node.refuse(f"The gate setting '{key}' contradicts line {line}. Keep one of them.")


def _native(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_native(each) for each in node.entries()]
    if not isinstance(node.value, dict):
        return node.value
    block = Block(node)
    for key, child in node.items():
        block.put(key, _native(child), child)
    return block


def lines_of(data: Any, where: Where = ()) -> dict[Where, int]:
    lines: dict[Where, int] = {}
    if isinstance(data, Block):
        lines = {where: data.line} | {(*where, key): line for key, line in data.lines.items()}
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            lines |= lines_of(value, (*where, key))
    return lines
