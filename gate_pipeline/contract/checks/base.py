"""The traits that every check has."""

from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar, Literal, dataclass_transform

from gate_pipeline.contract import sql
from gate_pipeline.contract.partitions import Partition

#: What a check judges: each row alone, each row against others, all rows together, the files, or the contract itself.
Scope = Literal["row", "key", "batch", "file", "contract"]


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Check:
    """The base of every check, which makes each a frozen dataclass.

    Other code asks for these traits rather than for a list of classes.
    """

    #: Its name in stored fingerprints. It never changes, whatever the class is called.
    kind: ClassVar[str]
    scope: ClassVar[Scope] = "batch"
    #: Whether its result is a number of failing rows, to which a tolerance can apply.
    counts_rows: ClassVar[bool] = False
    #: Whether a failure still stands when part of the delivery could not be read.
    fails_on_partial_data: ClassVar[bool] = False
    #: Whether `names` lists all the columns that it reads, so that `gate check` may drop the others.
    reads_only_named_columns: ClassVar[bool] = False
    #: Whether the gate adds it to contracts that do not ask for it.
    implied: ClassVar[bool] = False
    #: Whether it judges the size or the mix of a delivery, which a correction may change on purpose.
    detects_shift: ClassVar[bool] = False
    #: Whether it compares a whole partition with earlier ones, and so cannot judge one appended delivery.
    compares_partitions: ClassVar[bool] = False
    #: Whether, in mode merge, it judges the rows of the merged table rather than those of the delivery.
    judges_merged: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    @property
    def judges_rows(self) -> bool:
        """Whether the check passes or fails each row, so that a waiver can be narrowed to some."""
        return self.scope in ("row", "key")

    @property
    def reads_other_partitions(self) -> bool:
        """Whether the check compares the candidate with its own dataset's served rows without naming that table."""
        return False

    def identity(self) -> dict[str, Any]:
        """The fields that go into the rule's fingerprint.

        A field at its default is left out, so adding a field with a default changes no stored fingerprint.
        """
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {
            field.name: value for field, value in values.items() if field.default is MISSING or value != field.default
        }

    def statements(self) -> list[sql.Sql]:
        """The SQL that the contract wrote for this check."""
        return []

    def names(self) -> frozenset[str]:
        """The columns of the candidate that the check may read, in lower case."""
        return frozenset(name for statement in self.statements() for name in statement.names)

    def needs_partition(self, by: str | None) -> bool:
        """Whether the check cannot run on rows of an unknown partition, which also gives them the column `by`."""
        return by in self.names() or any(statement.needs_partition(by) for statement in self.statements())

    def can_judge(self, partition: Partition | None, by: str | None) -> bool:
        """Whether the check can run with what is known of the rows' partition."""
        if partition is None:
            return not self.needs_partition(by)
        return not (partition.spans and any(statement.needs_partition(None) for statement in self.statements()))

    def datasets(self) -> frozenset[str]:
        """The served tables that the check names."""
        return frozenset(table for statement in self.statements() for table in statement.tables) - sql.OWN_TABLES


class OnColumn(Check):
    """A check of one column."""

    column: str

    def names(self) -> frozenset[str]:
        return frozenset({self.column.lower()})
