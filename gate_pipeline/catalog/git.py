"""Contracts, and the libraries that they include, as a git revision has them."""

import errno
import os
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from gate_pipeline.catalog.folder import Catalog
from gate_pipeline.catalog.libraries import SUFFIXES
from gate_pipeline.catalog.loader import decode_text, file_error, only_contract
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.python_code import past_modules
from gate_pipeline.errors import ContractError, UsageError
from gate_pipeline.files.listing import is_finished_below


class Revision:
    """A revision of the repository around a folder. Its files are named by where a checkout would put them."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.root = folder
        self.root = Path(os.fsdecode(self._git("rev-parse", "--show-toplevel").removesuffix(b"\n")))
        self._object = cache(self._read_object)
        self.read_module = cache(self._read_module)
        # Resolved once, so that a branch which moves meanwhile cannot mix two revisions.
        self._tree = self._object(f"{name}^{{tree}}")[0]
        if not self._tree:
            raise UsageError(f"git has nothing at the revision '{name}'. Check it, or fetch that revision.")

    def kind(self, path: Path) -> str:
        """`blob` for a file, `tree` for a folder, and empty if the revision has neither there."""
        return self._at(path)[1]

    def read_text(self, file: Path) -> str:
        _, kind, content = self._at(file)
        if kind != "blob":
            raise file_error(file, f"git has no such file at '{self.name}'.")
        return decode_text(content, file)

    def _read_module(self, file: Path) -> bytes:
        """A module of Python rules. One that is not at that path may have been moved, or installed from elsewhere."""
        _, kind, content = self._at(file)
        if kind == "blob":
            return content
        content = file.read_bytes()
        if self._is_new(file):
            raise FileNotFoundError(errno.ENOENT, f"git does not have it at '{self.name}'")
        return content

    def _is_new(self, file: Path) -> bool:
        """Whether the checkout has the file's text under some name, and the revision under none."""
        blob = self._git("hash-object", "--", str(file)).strip()
        if blob in self._git("ls-tree", "-r", self._tree):
            return False
        if blob in self._git("ls-files", "--stage"):
            return True
        if not file.is_relative_to(self.root) or "site-packages" in file.parts:
            return False
        return bool(
            self._git("--literal-pathspecs", "ls-files", "--cached", "--others", "--exclude-standard", str(file))
        )

    def files_in(self, folder: Path) -> list[Path]:
        """The finished files anywhere below a folder."""
        tree, kind, _ = self._at(folder)
        listed = self._git("ls-tree", "-r", "-z", "--name-only", tree) if kind == "tree" else b""
        names = [os.fsdecode(name) for name in listed.split(b"\0") if name]
        return [folder / name for name in names if is_finished_below(*name.split("/"))]

    def _at(self, path: Path) -> tuple[str, str, bytes]:
        if not path.is_relative_to(self.root):
            return "", "", b""
        return self._object(f"{self._tree}:{'/'.join(path.relative_to(self.root).parts)}")

    def _read_object(self, name: str) -> tuple[str, str, bytes]:
        """The id, kind and content of a file or folder. All are empty if there is none."""
        if not name.isprintable():
            return "", "", b""
        # The name goes in on stdin, where nothing is an option.
        answer = self._git("cat-file", "--batch", "--follow-symlinks", stdin=f"{name}\n".encode())
        header, _, content = answer.partition(b"\n")
        words = header.decode(errors="replace").split()
        if len(words) == 3 and words[1] in ("blob", "tree") and words[2].isdigit():
            return words[0], words[1], content[:-1]
        return "", "", b""

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            result = subprocess.run(["git", *arguments], input=stdin, cwd=self.root, capture_output=True, check=False)
        except FileNotFoundError:
            message = f"'{self.name}' is not a file, and reading it as a revision needs git. Install git."
            raise UsageError(message) from None
        if result.returncode:
            reason = result.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
            raise UsageError(f"'{self.name}' is not a file, and git cannot read it as a revision: {reason}")
        return result.stdout


class RevisionCatalog(Catalog):
    """A folder of contracts at a revision. Its errors name the revision."""

    def __init__(self, revision: Revision, path: Path) -> None:
        super().__init__(path)
        self._revision = revision

    def files(self) -> list[Path]:
        return [file for file in self._revision.files_in(self.path) if file.suffix.lower() in SUFFIXES]

    def load_with_moved(self, wanted: Collection[str]) -> dict[str, Contract | ContractError]:
        """Its datasets, and any wanted one that lay elsewhere in a file that is gone: a move must not hide an edit."""
        contracts, broken = self.load()
        found: dict[str, Contract | ContractError] = {**contracts, **broken}
        if missing := set(wanted) - found.keys():
            everywhere = RevisionCatalog(self._revision, self._revision.root).files()
            contracts, broken = self.load([file for file in everywhere if not file.exists()])
            found |= {name: contracts.get(name) or broken[name] for name in missing & {*contracts, *broken}}
        return found

    def contract_in(self, path: Path) -> Contract:
        """The one contract of `FILE` or `FILE#name`."""
        return only_contract(self._read(path), path)

    def _read_text(self, file: Path) -> str:
        return self._revision.read_text(file)

    def _read(self, path: Path) -> Mapping[str, Contract | ContractError]:
        token = past_modules.set(self._revision.read_module)
        try:
            results = super()._read(path)
        finally:
            past_modules.reset(token)
        return {
            name: self._labelled(result) if isinstance(result, ContractError) else result
            for name, result in results.items()
        }

    def _labelled(self, error: ContractError) -> ContractError:
        return ContractError([replace(each, file=f"{self._revision.name}:{each.file}") for each in error.problems])
