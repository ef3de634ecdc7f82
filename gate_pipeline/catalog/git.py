"""Loading a contract from a git revision."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import ContractError, UsageError


def load_contract_at_revision(revision: str, path: str, folder: Path) -> Contract:
    """Load `path` at a revision. It is relative to the root of the repository around `folder`, or else to `folder`."""
    file, separator, chosen = path.partition("#")
    label = f"{revision}:{file}"
    content = _read_blob(label, folder)
    if content is None:
        content = _read_blob(f"{revision}:./{file}", folder)
    if content is None:
        raise UsageError(f"git has no file '{file}' at the revision '{revision}'. Check both, or fetch that revision.")
    with tempfile.TemporaryDirectory(prefix="gate-") as scratch:
        copy = Path(scratch) / Path(file).name
        copy.write_bytes(content)
        try:
            return load_contract(f"{copy}{separator}{chosen}")
        except ContractError as error:
            raise ContractError([replace(problem, file=label) for problem in error.problems]) from None


def _read_blob(name: str, folder: Path) -> bytes | None:
    if not name.isprintable():
        return None
    try:
        # The name goes in on stdin, where nothing is an option.
        command = ["git", "cat-file", "--batch"]
        result = subprocess.run(command, input=f"{name}\n".encode(), cwd=folder, capture_output=True, check=False)
    except FileNotFoundError:
        raise UsageError(f"'{name}' is not a file, and reading it as a revision needs git. Install git.") from None
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
        raise UsageError(f"'{name}' is not a file, and git cannot read it as a revision: {reason}")
    header, _, content = result.stdout.partition(b"\n")
    return content[:-1] if header.split()[1:2] == [b"blob"] and header.split()[-1].isdigit() else None
