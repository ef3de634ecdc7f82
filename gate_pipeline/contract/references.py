"""Whether one dataset's columns can refer to another's."""

from collections.abc import Iterator

from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.types import NUMERIC
from gate_pipeline.errors import did_you_mean


def unknown_column_message(contract: Contract, name: str) -> str:
    return f"There is no column '{name}'.{did_you_mean(name, (column.name for column in contract.columns))}"


def _comparable(kinds: set[str]) -> bool:
    return len(kinds) == 1 or kinds <= NUMERIC or kinds <= {"string", "uuid"}


def reference_problems(contract: Contract, check: checks.References, parent: Contract) -> Iterator[str]:
    for name, to in zip(check.columns, check.to, strict=True):
        own, theirs = contract.column(name), parent.column(to)
        if theirs is None:
            yield f"In {parent.name}: {unknown_column_message(parent, to)}"
        # An engine would compare them by casting, under which 007 equals 7.
        elif own and not _comparable({own.kind, theirs.kind}):
            yield f"{name} is {own.type}, but {parent.name}.{to} is {theirs.type}. Give both one type."
