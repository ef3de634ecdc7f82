"""What a rule measures, as plain data that knows no engine. `audit` has an evaluator for each kind."""

from dataclasses import dataclass

from gate_pipeline.contract import sql
from gate_pipeline.contract.scalars import is_number


@dataclass(frozen=True)
class Check:
    def statements(self) -> list[sql.Sql]:
        """The contract's own SQL in it."""
        return []

    def names(self) -> frozenset[str]:
        """The columns of the candidate that it may read, in lower case."""
        return frozenset(name for statement in self.statements() for name in statement.names)

    def datasets(self) -> frozenset[str]:
        """The served tables that it names."""
        return frozenset(table for each in self.statements() for table in each.tables) - sql.OWN_TABLES


@dataclass(frozen=True)
class SignedOff(Check):
    """It is of the contract, not the data, so no audit measures it: the decision judges it from the ledger."""


@dataclass(frozen=True)
class Readable(Check):
    pass


@dataclass(frozen=True)
class Suspicious(Check):
    pass


@dataclass(frozen=True)
class Present(Check):
    """The required columns, or the optional ones, are in every file."""

    required: bool


@dataclass(frozen=True)
class NoExtraColumns(Check):
    pass


@dataclass(frozen=True)
class OnColumn(Check):
    column: str

    def names(self) -> frozenset[str]:
        return frozenset({self.column.lower()})


@dataclass(frozen=True)
class Typed(OnColumn):
    type: str


@dataclass(frozen=True)
class Constraint(OnColumn):
    #: The steps from the column down to the nested value; empty for the column itself.
    path: tuple[str, ...]
    name: str
    value: tuple[str, ...]


@dataclass(frozen=True)
class Window(OnColumn):
    late_days: int


@dataclass(frozen=True)
class Narrowed(Check):
    where: str | None

    def statements(self) -> list[sql.Sql]:
        return [sql.expression(self.where)] if self.where else []


@dataclass(frozen=True)
class Assert(Narrowed):
    condition: str

    def statements(self) -> list[sql.Sql]:
        return [sql.expression(self.condition), *super().statements()]


@dataclass(frozen=True)
class OnKey(Narrowed):
    columns: tuple[str, ...]

    def names(self) -> frozenset[str]:
        return super().names() | {column.lower() for column in self.columns}


@dataclass(frozen=True)
class Unique(OnKey):
    #: Whether the key must also differ from those in the other served partitions.
    across_partitions: bool


@dataclass(frozen=True)
class References(OnKey):
    dataset: str
    to: tuple[str, ...]
    except_: tuple[str, ...]

    def datasets(self) -> frozenset[str]:
        return super().datasets() | {self.dataset}


@dataclass(frozen=True)
class OnQuery(Check):
    query: str

    def statements(self) -> list[sql.Sql]:
        return [sql.query(self.query)]


@dataclass(frozen=True)
class Metric(OnQuery):
    #: `minimum`, `maximum` or `equals`, each with a number or a query.
    bounds: tuple[tuple[str, str], ...]

    def statements(self) -> list[sql.Sql]:
        return [*super().statements(), *(sql.query(b) for _, b in self.bounds if not is_number(b))]


@dataclass(frozen=True)
class Violations(OnQuery):
    pass


@dataclass(frozen=True)
class Reconciled(OnQuery):
    engines: tuple[str, ...]

    def datasets(self) -> frozenset[str]:
        return frozenset()  # Here the dataset's own name means the candidate.


@dataclass(frozen=True)
class Distributed(OnColumn):
    max_shift: str
    baseline: int


@dataclass(frozen=True)
class Fresh(Check):
    hours: float
    #: An aggregate over the batch, or None for the landing time.
    measured_by: str | None

    def statements(self) -> list[sql.Sql]:
        return [sql.expression(self.measured_by)] if self.measured_by else []


@dataclass(frozen=True)
class RowCount(Check):
    minimum: int | None = None
    maximum: int | None = None


@dataclass(frozen=True)
class Deviation(Check):
    most: str
    baseline: int


@dataclass(frozen=True)
class Shrink(Check):
    most: str


@dataclass(frozen=True)
class QuarantineLimit(Check):
    most: str


@dataclass(frozen=True)
class NothingPersonal(Check):
    except_: tuple[str, ...]


@dataclass(frozen=True)
class Confined(Check):
    """An audience's file holds what it may see, and nothing else."""

    audience: str


@dataclass(frozen=True)
class Prose(Check):
    pass


@dataclass(frozen=True)
class Unsupported(Check):
    what: str


@dataclass(frozen=True)
class KeepsReferencedKeys(Check):
    pass


#: Checks that pass or fail each row of the candidate, so that a waiver can be narrowed to some.
ROW_CHECKS = (Typed, Constraint, Window, Assert, Unique, References)
