"""Compare two contracts, each a file or a git revision; or two data files."""

from datetime import UTC, datetime
from pathlib import Path

from gate_pipeline.catalog.git import load_contract_at_revision
from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.contract.diff.changes import Difference
from gate_pipeline.contract.diff.compare import compare, stated_changes
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError
from gate_pipeline.settings import PathLike


def diff(old: Contract | PathLike, new: Contract | PathLike) -> Difference:
    """Compare two contracts, each a path or `REV:PATH`. With a file as `new`, `old` may be a revision alone."""
    now = datetime.now(UTC)
    is_data = [_is_data(old), _is_data(new)]
    if all(is_data):
        return _drift(Path(str(old)), Path(str(new)), now)
    if any(is_data):
        if missing := [side for side in (old, new) if not isinstance(side, Contract) and _file(side) is None]:
            raise UsageError(f"There is no file {missing[0]}. Only a contract can be read from a git revision.")
        raise UsageError("Give two contracts or two data files. To hold data to a contract, use gate check.")
    after = _contract(new, None)
    return compare(_contract(old, new), after, now)


def _file(given: PathLike) -> Path | None:
    """The file on disk, less the `#name` that chooses among its tables."""
    names = filter(None, (str(given), str(given).rpartition("#")[0]))
    return next((file for file in map(Path, names) if file.exists()), None)


def _is_data(given: Contract | PathLike) -> bool:
    file = None if isinstance(given, Contract) else _file(given)
    return file is not None and file.suffix.lower() not in (".yaml", ".yml")


def _contract(given: Contract | PathLike, other: Contract | PathLike | None) -> Contract:
    if isinstance(given, Contract):
        return given
    if _file(given):
        return load_contract(given)
    revision, colon, path = str(given).partition(":")
    if colon:
        return load_contract_at_revision(revision, path, Path.cwd())
    file = None if other is None or isinstance(other, Contract) else _file(other)
    if file is None or revision.endswith((".yaml", ".yml")):
        raise UsageError(f"There is no file {given}. For a contract in git, write REV:PATH.")
    return load_contract_at_revision(revision, f"./{Path(str(other)).name}", file.parent)


def _drift(old: Path, new: Path, now: datetime) -> Difference:
    """What the second file holds that a reader of the first would not expect."""
    from gate_pipeline.producer.infer import describe

    before, after = describe([old]), describe([new])
    # A file cannot require a column: that a new one has no nulls asks nothing of anybody.
    columns = tuple(c if before.column(c.name) else c.model_copy(update={"required": False}) for c in after.columns)
    stated = stated_changes(before, after.model_copy(update={"columns": columns}), now)
    changes = tuple(change for change in stated if change.kind != "tightening")
    return Difference(dataset=new.name, changes=changes, needs_approval=any(c.needs_approval for c in changes))
