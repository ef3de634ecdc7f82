"""Libraries: files of column and rule definitions that contracts share."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from os.path import normpath
from pathlib import Path
from typing import Any

from gate_pipeline import settings
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.yaml_document import Document, Problems, parse_document
from gate_pipeline.errors import ContractError, did_you_mean

SUFFIXES = (".yaml", ".yml")
#: Each section of a library, with the key that only the contract can give to its definitions.
SECTIONS = {"columns": "name", "rules": "id"}
_KEYS = ("library", "description", *SECTIONS)
_NAME = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class Library:
    name: str
    #: Every contract that includes the library shares this, so it is never changed.
    document: Document

    def definitions(self, section: str) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = self.document.data.get(section, {})
        return found


def is_library(text: str) -> bool:
    """Whether a file says that it is a library, even if it does not parse. One with a `schema` is a contract."""
    if "library" not in text:
        return False
    try:
        keys = set(_parse(text, "").data)
    except ContractError:
        keys = set(re.findall(r"^[\"']?(\w+)[\"']?\s*:", text, re.MULTILINE))
    return "library" in keys and "schema" not in keys


def parse_library(text: str, file: str) -> Library:
    """Read a library's outline. Its definitions are checked where they are used, and by lint."""
    document = _parse(text, file)
    document.refuse_any(_outline_problems(document.data))
    return Library(document.data["library"], document)


def _parse(text: str, file: str) -> Document:
    return _parse_within(text, file, settings.MAX_CONTRACT_NODES.read())


@lru_cache(maxsize=128)
def _parse_within(text: str, file: str, max_nodes: int) -> Document:
    """Cached, because many contracts include one library. `max_nodes` only keys the cache."""
    return parse_document(text, file)


def _outline_problems(data: dict[str, Any]) -> Problems:
    if not (isinstance(data.get("library"), str) and _NAME.fullmatch(data["library"])):
        yield ("library",), "'library' must be a name of letters, digits, _ and -."
    for key in data:
        if key == "include":
            yield (key,), "A library cannot include another. Include both in the contract."
        elif key not in _KEYS:
            yield (key,), f"Unknown key '{key}' in a library.{did_you_mean(key, _KEYS)}"
    for section, own_key in SECTIONS.items():
        definitions = data.get(section, {})
        if not isinstance(definitions, dict):
            yield (section,), f"In a library, '{section}' must be a map from a name to its definition."
            continue
        for name, definition in definitions.items():
            if not _NAME.fullmatch(name):
                yield (section, name), f"'{name}' cannot name a definition. Use letters, digits, _ and -."
            if not isinstance(definition, dict):
                yield (section, name), f"'{name}' must be a map of keys."
            elif own_key in definition:
                yield (section, name, own_key), f"The contract that uses '{name}' gives the '{own_key}'. Remove it."
            elif section == "rules" and (key := next((key for key in ("use", "with") if key in definition), "")):
                yield (section, name, key), f"A library's rule cannot have '{key}'. Write the rule out."


def includes_of(document: Document, file: Path) -> Iterator[tuple[KeyPath, Path]]:
    """Each library that a contract includes, with the entry that names it."""
    listed = document.data.get("include", [])
    for index, entry in enumerate(listed if isinstance(listed, list) else [listed]):
        where = ("include", index)
        is_path = isinstance(entry, str) and entry.isprintable() and not re.match(r"[/~]|\w+:", entry)
        if not (is_path and entry.lower().endswith(SUFFIXES)):
            message = "'include' lists .yaml files by their paths from this contract's folder, like ../finance.yaml."
            document.refuse(where, message)
        yield where, Path(normpath(file.absolute().parent / entry))


def included_files(text: str, file: Path) -> list[Path]:
    """The libraries that a contract names, whether or not they exist or it loads."""
    with suppress(ContractError):
        return [path for _, path in includes_of(_parse(text, ""), file)] if "include" in text else []
    return []
