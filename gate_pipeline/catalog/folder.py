"""The contracts in a folder. A broken one is an error for its own dataset, and no other."""

import re
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from time import time_ns

from gate_pipeline.catalog.loader import load_file, read_text, split_choice
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import ContractError, Problem, UsageError, did_you_mean
from gate_pipeline.files.listing import display_path, files_in


class Catalog:
    """Looks at the disk on every call, so a long-lived process sees edits."""

    def __init__(self, path: Path) -> None:
        self.path, self._chosen = split_choice(path)
        self._loaded: dict[Path, tuple[str, Mapping[str, Contract | ContractError]]] = {}

    def files(self) -> list[Path]:
        if not self.path.exists():
            raise UsageError(
                f"There are no contracts at {display_path(self.path)}. "
                "Name their folder with --contracts or GATE_CONTRACTS."
            )
        return [file for file in files_in(self.path) if file.suffix.lower() in (".yaml", ".yml")]

    def get(self, name: str) -> Contract:
        """The dataset's contract as it is on disk now. Only files that mention the name are parsed."""
        dataset = dataset_name(name)
        mention = re.compile(rf"\b{re.escape(dataset).replace('_', '[-_. ]+')}(?![-.]?\w)".encode(), re.IGNORECASE)
        likely = [
            file
            for file in self.files()
            if dataset_name(file.stem) == dataset or mention.search(file.read_bytes().replace(b"\0", b""))
        ]
        for files in (likely, None):
            contracts, broken = self.load(files)
            if dataset in contracts:
                return contracts[dataset]
            if dataset in broken:
                raise broken[dataset]
        where = display_path(self.path)
        raise UsageError(f"No contract in {where} is named '{name}'.{did_you_mean(name, [*contracts, *broken])}")

    def load(self, files: list[Path] | None = None) -> tuple[dict[str, Contract], dict[str, ContractError]]:
        """The contracts that load and the errors of those that do not, both by dataset."""
        contracts: dict[str, Contract] = {}
        problems: dict[str, list[Problem]] = {}
        for path in self.files() if files is None else files:
            for dataset, found in self._read(path).items():
                if isinstance(found, ContractError):
                    problems.setdefault(dataset, []).extend(found.problems)
                elif other := contracts.get(dataset):
                    assert other.origin.file
                    message = f"{display_path(other.origin.file)} is also named '{dataset}'. Keep one."
                    problems.setdefault(dataset, []).append(problem_at(found, ("name",), message))
                else:
                    contracts[dataset] = found
        broken = {name: ContractError(found) for name, found in problems.items()}
        return {name: contract for name, contract in contracts.items() if name not in broken}, broken

    def _read(self, path: Path) -> Mapping[str, Contract | ContractError]:
        file, chosen = split_choice(path)
        chosen = chosen or self._chosen
        try:
            now, text = time_ns(), read_text(file)
            known = self._loaded.get(path)
            if known is None or known[0] != text:
                found = load_file(file, chosen)
                # An edit between the two reads would pair the old text with the new contracts.
                if all(each.origin.text == text for each in found.values() if isinstance(each, Contract)):
                    self._loaded[path] = (text, found)
                return found
        except ContractError as error:
            return dict.fromkeys([dataset_name(chosen)] if chosen else _probable_names(file), error)
        return {
            name: each.read_from(replace(each.origin, read_ns=now)) if isinstance(each, Contract) else each
            for name, each in known[1].items()
        }


def _probable_names(file: Path) -> list[str]:
    """The datasets of a file that could not be parsed, so that they show as broken and not as gone."""
    text = file.read_bytes().decode(errors="replace") if file.is_file() else ""
    names = re.findall(r"^name:\s*['\"]?([A-Za-z0-9_-]+)", text, re.MULTILINE)[:1]
    if re.search(r"^(kind: *DataContract|models:|seeds:|snapshots:|contract:)", text, re.MULTILINE):
        tables = "".join(
            re.findall(r"^(?:schema|models|seeds|snapshots|contract):.*\n((?:[ #-].*\n?|\r?\n)*)", text, re.M)
        )
        nested = re.findall(r"^([ -]+)name: *['\"]?([A-Za-z0-9_-]+)", tables, re.MULTILINE)
        outermost = min((len(indent) for indent, _ in nested), default=0)
        names = [name.lower() for indent, name in nested if len(indent) == outermost] or names
    return [dataset_name(name) for name in names or [file.stem]]


def problem_at(contract: Contract, where: tuple[str | int, ...], message: str) -> Problem:
    origin = contract.origin
    while where and where not in origin.lines:
        where = where[:-1]
    return Problem(display_path(origin.file) if origin.file else contract.name, origin.lines.get(where), message)


def parents_first(contracts: dict[str, Contract]) -> list[Contract]:
    """Each dataset after those that it reads. Datasets that read each other come in any order."""
    reads = {name: datasets_read(contract) & contracts.keys() for name, contract in sorted(contracts.items())}
    while True:
        try:
            return [contracts[name] for name in TopologicalSorter(reads).static_order()]
        except CycleError as error:
            parent, child = error.args[1][:2]
            reads[child].discard(parent)
