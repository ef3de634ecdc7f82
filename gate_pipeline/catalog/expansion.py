"""Expanding a contract: each `use` gives way to its library's definition, so nothing later knows of libraries."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gate_pipeline import settings
from gate_pipeline.catalog.libraries import Library, includes_of, is_library, parse_library
from gate_pipeline.catalog.placeholders import Arguments, PlaceholderError, names_in
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.yaml_document import MAX_DEPTH, Document, entries_below
from gate_pipeline.errors import ContractError, LibraryProblem, Problem, did_you_mean
from gate_pipeline.files.listing import display_path

Reader = Callable[[Path], str]


def expand(document: Document, file: Path, read: Reader) -> tuple[Document, dict[Path, str]]:
    """The native contract with its definitions written out, and the text of each library that it includes."""
    texts: dict[Path, str] = {}
    libraries: dict[str, Library] = {}
    for where, path in includes_of(document, file):
        if path in texts:
            continue
        texts[path], library = _include(document, where, path, read)
        if other := libraries.get(library.name):
            message = f"{other.document.file} and {library.document.file} are both '{library.name}'. Rename one."
            document.refuse(where, message)
        libraries[library.name] = library
    return Expansion(document, list(libraries.values())).contract(), texts


def _include(document: Document, where: KeyPath, path: Path, read: Reader) -> tuple[str, Library]:
    try:
        text = read(path)
        if is_library(text):
            return text, parse_library(text, display_path(path))
        problems = [Problem(display_path(path), None, "This is not a library, which starts with  library: NAME")]
    except ContractError as error:
        problems = list(error.problems)
    entry = document.problem(where, "")
    raise ContractError(
        [
            LibraryProblem(each.file, each.line, each.message, entry.file, entry.line)
            if each.line
            else replace(entry, message=f"{each.file} cannot be included. {each.message}")
            for each in problems
        ]
    )


class Expansion:
    """Builds one expanded document, which remembers the entries that came from a library."""

    def __init__(self, document: Document, libraries: Sequence[Library]) -> None:
        self._libraries = libraries
        self._written = document
        self._result = Document(document.file, None, dict(document.lines))
        self._problems: list[Problem] = []
        self._nodes_left = settings.MAX_CONTRACT_NODES.read() - len(document.lines)
        self._characters_left = settings.MAX_CONTRACT_BYTES.read()
        if libraries:
            self._characters_left -= sum(len(text) for _, text in entries_below(document.data) if isinstance(text, str))

    def contract(self) -> Document:
        data = {key: value for key, value in self._written.data.items() if key != "include"}
        names = []
        if isinstance(data.get("schema"), list):
            data["schema"] = [self._shape(each, ("schema", index)) for index, each in enumerate(data["schema"])]
            names = [each.get("name") for each in data["schema"] if isinstance(each, dict)]
        if isinstance(data.get("rules"), list):
            data["rules"] = [self._rule(each, ("rules", index), names) for index, each in enumerate(data["rules"])]
        if self._problems:
            raise ContractError(self._problems)
        self._result.data = data
        return self._result

    def _shape(self, entry: Any, where: KeyPath, within: tuple[tuple[str, str], ...] = ()) -> Any:
        """A column, or what is nested in one. `within` lists the definitions that it lies in, the outermost first."""
        if not isinstance(entry, dict):
            return entry
        entry = dict(entry)
        reached = dict.fromkeys(entry, within)
        while "use" in entry:
            chain = reached["use"]
            found = self._find("columns", entry.pop("use"), where, chain[-1][0] if chain else None)
            if found is None:
                return entry
            library, name = found
            if (library.name, name) in chain or len(chain) > MAX_DEPTH:
                self._report((*where, "use"), f"'{name}' is defined by itself, or through too many others.")
                return entry
            taken = {key: value for key, value in library.definitions("columns")[name].items() if key not in entry}
            self._borrow(taken, where, library, ("columns", name))
            reached |= dict.fromkeys(taken, (*chain, (library.name, name)))
            entry |= taken
        if len(where) > MAX_DEPTH:
            self._result.refuse(where, f"This nests deeper than {MAX_DEPTH} levels.")
        for key in ("items", "keys", "values"):
            if key in entry:
                entry[key] = self._shape(entry[key], (*where, key), reached[key])
        if isinstance(fields := entry.get("fields"), list):
            entry["fields"] = [
                self._shape(each, (*where, "fields", index), reached["fields"]) for index, each in enumerate(fields)
            ]
        return entry

    def _rule(self, entry: Any, where: KeyPath, columns: Sequence[Any]) -> Any:
        if not (isinstance(entry, dict) and entry.keys() & {"use", "with"}):
            return entry
        if "use" not in entry:
            return self._report((*where, "with"), "'with' fills in a library's rule. Name one with 'use'.")
        found = self._find("rules", entry["use"], where)
        if found is None:
            return None
        library, name = found
        definition = library.definitions("rules")[name]
        own = {key: value for key, value in entry.items() if key not in ("use", "with")}
        values = entry.get("with", {})
        if mistake := _argument_problem(values, name, names_in(definition)):
            return self._report((*where, "with"), mistake)
        arguments = Arguments(values, columns)
        taken = {}
        for key in (key for key in definition if key not in own):
            try:
                taken[key] = arguments.fill(definition[key], (key,))
            except PlaceholderError as error:
                line = library.document.line(("rules", name, key))
                message = f"'{name}' ({library.document.file}:{line}) cannot be used. {error}"
                return self._report((*where, "with"), message)
        self._borrow(taken, where, library, ("rules", name))
        return {"id": name} | taken | own

    def _find(
        self, section: str, wanted: Any, where: KeyPath, only_in: str | None = None
    ) -> tuple[Library, str] | None:
        """The library and the name of a definition. A library's own `use` looks `only_in` that library."""
        offered = [
            (library, name)
            for library in self._libraries
            if only_in in (None, library.name)
            for name in library.definitions(section)
        ]
        found = [(library, name) for library, name in offered if wanted in (name, f"{library.name}.{name}")]
        if len(found) == 1:
            return found[0]
        if not isinstance(wanted, str):
            message = "'use' takes the name of one definition."
        elif found:
            choices = " or ".join(f"{library.name}.{name}" for library, name in found)
            message = f"Several libraries define '{wanted}'. Write {choices}."
        elif not self._libraries:
            message = f"'{wanted}' must come from a library. Name its file under 'include'."
        else:
            looked = only_in or " or ".join(library.name for library in self._libraries)
            hint = did_you_mean(wanted, (name for _, name in offered))
            message = f"There is no '{wanted}' among the {section} of {looked}.{hint}"
        self._report((*where, "use"), message)
        return None

    def _borrow(self, taken: dict[str, Any], where: KeyPath, library: Library, source: KeyPath) -> None:
        """Note where each entry was written, and count it against the contract's limits."""
        for path, value in entries_below(taken):
            self._result.borrowed[(*where, *path)] = (library.document.file, library.document.line((*source, *path)))
            self._nodes_left -= 1
            self._characters_left -= len(value) if isinstance(value, str) else 0
            if min(self._nodes_left, self._characters_left) < 0:
                limit = settings.MAX_CONTRACT_NODES if self._nodes_left < 0 else settings.MAX_CONTRACT_BYTES
                message = f"With its definitions written out, this contract is too large. Raise {limit.name}."
                self._written.refuse(where, message)

    def _report(self, where: KeyPath, message: str) -> None:
        self._problems.append(self._result.problem(where, message))


def _argument_problem(values: Any, rule: str, placeholders: set[str]) -> str | None:
    if not isinstance(values, dict):
        return "'with' must be a map from a placeholder to its value, like {column: ccy}."
    for name, value in values.items():
        if name not in placeholders:
            return f"'{rule}' has no placeholder {{{name}}}.{did_you_mean(name, sorted(placeholders))}"
        items = value if isinstance(value, list) else [value]
        if not (items and all(isinstance(item, str) for item in items)):
            return f"'{name}' takes a value, or a list of values. Quote it if it is meant as text."
    return None
