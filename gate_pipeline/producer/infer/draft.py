"""A draft contract's entries, and their YAML text."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_BARE = re.compile(r"[A-Za-z_]\w*|-?\d+(?:\.\d+)?", re.ASCII)
# The gate reads these as text, but an editor or another tool would not.
_SPECIAL = re.compile(r"(?i)y|n|yes|no|on|off|true|false|null|0\d+")


@dataclass
class Entry:
    """A column, a field, or what a list or map holds: its keys, and what to tell the reader about them."""

    keys: dict[str, Any]
    notes: list[str] = field(default_factory=list)

    def warn(self, constraint: str) -> None:
        self.keys.setdefault("severity", {})[constraint] = "warn"

    def remove_warning(self, constraint: str) -> None:
        if self.keys.get("severity", {}).pop(constraint, None) and not self.keys["severity"]:
            del self.keys["severity"]

    def document(self) -> dict[str, Any]:
        return {key: _plain(value) for key, value in self.keys.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Entry):
        return value.document()
    return [_plain(item) for item in value] if isinstance(value, list) else value


def contract_text(name: str, owner: str | None, about: str, source: Mapping[str, Any], columns: Sequence[Entry]) -> str:
    lines = [
        *_comment(about, ""),
        f"name: {_flow(name)}",
        "version: 1",
        f"owner: {{team: {_flow(owner)}}}" if owner else "owner: {team: unassigned}  # Who answers for this data?",
        "",
    ]
    if source:
        lines += ["source:", *(f"  {key}: {_flow(value)}" for key, value in source.items()), ""]
    lines += ["schema:", *(line for column in columns for line in _item(column, "  "))]
    return "\n".join(lines) + "\n"


def _comment(text: str, indent: str) -> list[str]:
    shown = "".join(character if character.isprintable() else " " for character in text)
    return [f"{indent}# {line}" for line in textwrap.wrap(shown, 108 - len(indent))]


def _item(entry: Entry, indent: str) -> Iterator[str]:
    yield from _comment(" ".join(entry.notes), indent)
    for index, line in enumerate(_block(entry, f"{indent}  ")):
        yield line if index else f"{indent}- {line.lstrip()}"


def _block(entry: Entry, indent: str) -> Iterator[str]:
    for key, value in sorted(entry.keys.items(), key=lambda item: item[0] == "severity"):
        if isinstance(value, Entry):
            yield f"{indent}{key}:"
            yield from _comment(" ".join(value.notes), f"{indent}  ")
            yield from _block(value, f"{indent}  ")
        elif key == "fields":
            yield f"{indent}fields:"
            yield from (line for member in value for line in _item(member, f"{indent}  "))
        else:
            yield f"{indent}{key}: {value if key == 'type' else _flow(value)}"


def _flow(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    text = str(value)
    if _BARE.fullmatch(text) and not _SPECIAL.fullmatch(text):
        return text
    if text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    escaped = (json.dumps(char)[1:-1] if char.isascii() and char != "\x7f" else f"\\U{ord(char):08x}" for char in text)
    return f'"{"".join(escaped)}"'
