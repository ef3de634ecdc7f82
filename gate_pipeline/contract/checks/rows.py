"""Checks that pass or fail each row: alone, or by its key against other rows."""

from typing import ClassVar

from gate_pipeline.contract import sql
from gate_pipeline.contract.checks.base import Check, OnColumn, Scope
from gate_pipeline.files.digests import digest


class RowCheck(Check):
    """A check that passes or fails each row."""

    scope: ClassVar[Scope] = "row"
    counts_rows = True
    fails_on_partial_data = True
    reads_only_named_columns = True


class MessageReadable(RowCheck):
    """Each message can be read as a row."""

    kind = "MessageReadable"
    implied = True


class Typed(OnColumn, RowCheck):
    """Each value is of the column's type."""

    kind = "Typed"
    implied = True

    type: str


class Constraint(OnColumn, RowCheck):
    """Each value meets one constraint, such as `minimum` or `pattern`."""

    kind = "Constraint"

    #: The steps from the column down to the nested value; empty for the column itself.
    path: tuple[str, ...]
    name: str
    value: tuple[str, ...]


class Window(OnColumn, RowCheck):
    """Each row's time lies within the partition."""

    kind = "Window"

    late_days: int

    def needs_partition(self, by: str | None) -> bool:
        return True


class PartitionValue(OnColumn, RowCheck):
    """Each row has the partition's value in the column of `partition.by`."""

    kind = "PartitionValue"
    implied = True


class Filtered(RowCheck):
    """A check of only the rows for which `where` holds."""

    where: str | None

    def statements(self) -> list[sql.Sql]:
        return [sql.expression(self.where)] if self.where else []


class Assert(Filtered):
    """An SQL condition is true of each row."""

    kind = "Assert"

    condition: str

    def statements(self) -> list[sql.Sql]:
        return [sql.expression(self.condition), *super().statements()]


class PythonRule(Filtered):
    """A Python function is true of each row."""

    kind = "PythonRule"

    function: str
    columns: tuple[str, ...]
    #: The digest of the function's module.
    code: str | None

    @property
    def sql_name(self) -> str:
        """The SQL function that calls it. SQL ignores the case of names, and Python does not."""
        return f"__gate_python_{digest([self.function, self.columns])[:16]}"

    def names(self) -> frozenset[str]:
        return super().names() | {name.lower() for name in self.columns}


class NoNul(OnColumn, Filtered):
    """No text that goes to PostgreSQL has a NUL character."""

    kind = "NoNul"
    implied = True

    def names(self) -> frozenset[str]:
        return Filtered.names(self) | OnColumn.names(self)


class OnKey(Filtered):
    """A check of each row's key against other rows."""

    scope = "key"
    judges_merged = True

    columns: tuple[str, ...]

    def names(self) -> frozenset[str]:
        return super().names() | {column.lower() for column in self.columns}


class Unique(OnKey):
    """No two rows share a key."""

    kind = "Unique"

    #: Whether the key must also differ from those in the other served partitions.
    across_partitions: bool
    #: Whether only rows of one partition clash. That needs saying where a delivery is not one whole partition.
    by_partition: bool = False

    @property
    def reads_other_partitions(self) -> bool:
        return self.across_partitions


class References(OnKey):
    """Each key is found in a served table."""

    kind = "References"
    # A reference to its own dataset also reads the columns in `to`.
    reads_only_named_columns = False

    dataset: str
    to: tuple[str, ...]
    except_: tuple[str, ...]

    def datasets(self) -> frozenset[str]:
        return super().datasets() | {self.dataset}


class NoConflict(Check):
    """No two changes that differ share a key and a sequence, within the delivery or with one that is merged."""

    kind = "NoConflict"
    reads_other_partitions = True
    scope = "key"
    counts_rows = True
    fails_on_partial_data = True
    implied = True

    #: The key's columns, and then the sequence.
    columns: tuple[str, ...]

    def names(self) -> frozenset[str]:
        return frozenset(column.lower() for column in self.columns)
