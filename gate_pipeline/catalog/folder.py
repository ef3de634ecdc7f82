"""The contracts in a folder. A broken one is an error for its own dataset, and no other."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from time import time_ns

from gate_pipeline.catalog.libraries import SUFFIXES, included_files, is_library
from gate_pipeline.catalog.loader import load_file, read_text, split_choice
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.origin import KeyPath
from gate_pipeline.contract.python_code import changed_code
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.contract.yaml_document import Document
from gate_pipeline.errors import ContractError, Problem, UsageError, did_you_mean
from gate_pipeline.files.listing import display_path, files_in


class Catalog:
    """A folder of contracts. It is read on every call, so a long-lived process sees edits."""

    def __init__(self, path: Path) -> None:
        self.path, self._chosen = split_choice(path)
        self._loaded: dict[Path, tuple[dict[Path, str], Mapping[str, Contract | ContractError]]] = {}

    def files(self) -> list[Path]:
        if not self.path.exists():
            raise UsageError(
                f"There are no contracts at {display_path(self.path)}. "
                "Name their folder with --contracts or GATE_CONTRACTS."
            )
        return [file for file in files_in(self.path) if file.suffix.lower() in SUFFIXES]

    def watched_files(self) -> list[Path]:
        """Its files and the libraries that they include, which may lie elsewhere or be missing."""
        files = self.files()
        libraries = []
        for file in files:
            with suppress(ContractError):
                libraries += included_files(self._read_text(file), file)
        return list(dict.fromkeys([*files, *libraries]))

    def get(self, name: str) -> Contract:
        """The dataset's contract as it is on disk now. Only files that mention the name are parsed."""
        dataset = dataset_name(name)
        mention = re.compile(rf"\b{re.escape(dataset).replace('_', '[-_. ]+')}(?![-.]?\w)".encode(), re.IGNORECASE)
        likely_files = [
            file
            for file in self.files()
            if dataset_name(file.stem) == dataset or mention.search(file.read_bytes().replace(b"\0", b""))
        ]
        for files in (likely_files, None):  # None loads every file.
            contracts, broken = self.load(files)
            if dataset in contracts:
                return contracts[dataset]
            if dataset in broken:
                raise broken[dataset]
        where = display_path(self.path)
        raise UsageError(f"No contract in {where} is named '{name}'.{did_you_mean(name, [*contracts, *broken])}")

    def naming_group(self, group: str) -> list[Contract]:
        """The contracts that name a release group. One that seems to, but does not load, raises its error.

        A catalog of one file looks beside that file too, or its dataset would pass for the whole group.
        """
        if self.path.is_file():
            beside = (file for file in self.path.parent.iterdir() if file.suffix.lower() in SUFFIXES)
            return Catalog(self.path.parent)._naming_group(group, sorted(filter(Path.is_file, beside)))
        return self._naming_group(group, self.files() if self.path.exists() else [])

    def _naming_group(self, group: str, files: list[Path]) -> list[Contract]:
        mention = re.compile(rf"release_?group\W+(value\W+)?{re.escape(group)}\b".encode(), re.IGNORECASE)
        texts = {file: file.read_bytes().replace(b"\0", b"") for file in files}
        contracts, _ = self.load([file for file, text in texts.items() if group.encode() in text])
        _, broken = self.load([file for file, text in texts.items() if mention.search(text)])
        if broken:
            raise ContractError([problem for error in broken.values() for problem in error.problems])
        return [contract for contract in contracts.values() if contract.release_group == group]

    def load(self, files: list[Path] | None = None) -> tuple[dict[str, Contract], dict[str, ContractError]]:
        """The contracts that load and the errors of those that do not, both by dataset."""
        contracts: dict[str, Contract] = {}
        problems: dict[str, list[Problem]] = {}
        for path in self.files() if files is None else files:
            for dataset, result in self._read(path).items():
                if isinstance(result, ContractError):
                    problems.setdefault(dataset, []).extend(result.problems)
                elif other := contracts.get(dataset):
                    assert other.origin.file
                    message = f"{display_path(other.origin.file)} is also named '{dataset}'. Keep one."
                    problems.setdefault(dataset, []).append(problem_at(result, ("name",), message))
                else:
                    contracts[dataset] = result
        broken = {name: ContractError(problems[name]) for name in problems}
        return {name: contract for name, contract in contracts.items() if name not in broken}, broken

    def _read(self, path: Path) -> Mapping[str, Contract | ContractError]:
        file, chosen = split_choice(path)
        chosen = chosen or self._chosen
        now = time_ns()
        texts, cached = self._loaded.get(path, ({}, {}))
        if not (texts and self._are_unchanged(texts)) or _may_have_new_code(texts, cached):
            return self._load(path, file, chosen)
        return {
            name: result.with_origin(replace(result.origin, read_ns=now)) if isinstance(result, Contract) else result
            for name, result in cached.items()
        }

    def _read_text(self, file: Path) -> str:
        return read_text(file)

    def _are_unchanged(self, texts: Mapping[Path, str]) -> bool:
        with suppress(ContractError):
            return all(self._read_text(file) == text for file, text in texts.items())
        return False

    def _load(self, path: Path, file: Path, chosen: str | None) -> Mapping[str, Contract | ContractError]:
        texts: dict[Path, str] = {}

        def read(each: Path) -> str:
            texts[each] = self._read_text(each)
            return texts[each]

        try:
            results = load_file(file, chosen, read)
        except ContractError as error:
            return dict.fromkeys([dataset_name(chosen)] if chosen else _probable_names(file, texts.get(file)), error)
        self._loaded[path] = (texts, results)
        return results


def _may_have_new_code(texts: Mapping[Path, str], results: Mapping[str, Contract | ContractError]) -> bool:
    """Whether loading the same text again could give another result. An error may be that of a missing function."""
    names_code = any("python" in text for text in texts.values())
    return any(changed_code(each) if isinstance(each, Contract) else names_code for each in results.values())


def _probable_names(file: Path, text: str | None) -> list[str]:
    """The datasets of a file that could not be parsed, so that they show as broken and not as gone."""
    if text is None:
        text = file.read_bytes().decode(errors="replace") if file.is_file() else ""
    if is_library(text):
        return []
    names = re.findall(r"^name:\s*['\"]?([A-Za-z0-9_-]+)", text, re.MULTILINE)[:1]
    if re.search(r"^(kind: *DataContract|models:|seeds:|snapshots:|contract:)", text, re.MULTILINE):
        section = r"^(?:schema|models|seeds|snapshots|contract):.*\n((?:[ #-].*\n?|\r?\n)*)"
        tables = "".join(re.findall(section, text, re.MULTILINE))
        nested = re.findall(r"^([ -]+)name: *['\"]?([A-Za-z0-9_-]+)", tables, re.MULTILINE)
        outermost = min((len(indent) for indent, _ in nested), default=0)
        names = [name.lower() for indent, name in nested if len(indent) == outermost] or names
    return [dataset_name(name) for name in names or [file.stem]]


def problem_at(contract: Contract, where: KeyPath, message: str) -> Problem:
    origin = contract.origin
    file = display_path(origin.file) if origin.file else contract.name
    return Document(file, None, origin.lines, origin.borrowed).problem(where, message)


def in_dependency_order(contracts: dict[str, Contract]) -> list[Contract]:
    """Sort contracts so that each follows those that it reads. Those that read each other come in any order."""
    reads = {name: datasets_read(contract) & contracts.keys() for name, contract in sorted(contracts.items())}
    while True:
        try:
            return [contracts[name] for name in TopologicalSorter(reads).static_order()]
        except CycleError as error:
            parent, child = error.args[1][:2]
            reads[child].discard(parent)
