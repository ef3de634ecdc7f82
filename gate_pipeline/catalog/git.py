"""A contract as a git revision has it."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import ContractError, UsageError


def contract_at(revision: str, path: str, folder: Path) -> Contract:
    """`path` is from the top of the repository that holds `folder`, or else from `folder`."""
    file, mark, chosen = path.partition("#")
    label = f"{revision}:{file}"
    content = _blob(label, folder)
    if content is None and (content := _blob(f"{revision}:./{file}", folder)) is None:
        raise UsageError(f"git has no file '{file}' at the revision '{revision}'. Check both, or fetch that revision.")
    with tempfile.TemporaryDirectory(prefix="gate-") as spare:
        copy = Path(spare) / Path(file).name
        copy.write_bytes(content)
        try:
            return load_contract(f"{copy}{mark}{chosen}")
        except ContractError as error:
            raise ContractError([replace(problem, file=label) for problem in error.problems]) from None


def _blob(name: str, folder: Path) -> bytes | None:
    if not name.isprintable():
        return None
    try:
        # The name goes in on stdin, where nothing is an option.
        asked = f"{name}\n".encode()
        ran = subprocess.run(["git", "cat-file", "--batch"], input=asked, cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError(f"'{name}' is not a file, and reading it as a revision needs git. Install git.") from None
    if ran.returncode:
        said = ran.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
        raise UsageError(f"'{name}' is not a file, and git cannot read it as a revision: {said}")
    header, _, content = ran.stdout.partition(b"\n")
    return content[:-1] if header.split()[1:2] == [b"blob"] and header.split()[-1].isdigit() else None
