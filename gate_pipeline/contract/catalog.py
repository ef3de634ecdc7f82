"""The contracts in a folder. A broken one is an error for its own dataset, and no other."""

import re
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from time import time_ns

from gate_pipeline.contract.loading import load_contract, read_text
from gate_pipeline.contract.model import Contract, dataset_name
from gate_pipeline.contract.rules import datasets_read
from gate_pipeline.errors import ContractError, Problem, UsageError, did_you_mean
from gate_pipeline.files.listing import display_path, files_in


class Catalog:
    """Looks at the disk on every call, so a long-lived process sees edits."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._loaded: dict[Path, Contract] = {}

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
        mention = re.compile(rf"\b{re.escape(dataset).replace('_', '[-_]')}\b".encode())
        likely = [
            file
            for file in self.files()
            if dataset_name(file.stem) == dataset or mention.search(file.read_bytes().replace(b"\0", b""))
        ]
        contracts, broken = self.load(likely)
        if dataset in contracts:
            return contracts[dataset]
        if dataset in broken:
            raise broken[dataset]
        contracts, broken = self.load()
        where = display_path(self.path)
        raise UsageError(f"No contract in {where} is named '{name}'.{did_you_mean(name, [*contracts, *broken])}")

    def load(self, files: list[Path] | None = None) -> tuple[dict[str, Contract], dict[str, ContractError]]:
        """The contracts that load and the errors of those that do not, both by dataset."""
        contracts: dict[str, Contract] = {}
        broken: dict[str, ContractError] = {}
        for file in self.files() if files is None else files:
            try:
                contract = self._read(file)
                dataset = contract.dataset
                if other := contracts.get(dataset):
                    assert other.origin.file
                    message = f"{display_path(other.origin.file)} is also named '{dataset}'. Keep one."
                    raise ContractError([problem_at(contract, ("name",), message)])
                contracts[dataset] = contract
            except ContractError as error:
                dataset = _probable_name(file)
                earlier = broken[dataset].problems if dataset in broken else ()
                broken[dataset] = ContractError([*earlier, *error.problems])
        return {name: contract for name, contract in contracts.items() if name not in broken}, broken

    def _read(self, file: Path) -> Contract:
        now, known = time_ns(), self._loaded.get(file)
        if known and known.origin.text == read_text(file):
            return known.read_from(replace(known.origin, read_ns=now))
        self._loaded[file] = load_contract(file)
        return self._loaded[file]


def _probable_name(file: Path) -> str:
    named = re.search(rb"^name:\s*['\"]?([\w-]+)", file.read_bytes() if file.is_file() else b"", re.MULTILINE)
    return dataset_name(named[1].decode() if named else file.stem)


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
