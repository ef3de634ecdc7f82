"""Checks of all rows together, and of the contract itself."""

from dataclasses import dataclass

from gate_pipeline.contract import sql
from gate_pipeline.contract.checks.base import Check, OnColumn
from gate_pipeline.contract.scalars import is_number


@dataclass(frozen=True)
class ContractApproved(Check):
    """The contract's last edit is approved. No audit measures this: the decision judges it from the ledger."""

    kind = "SignedOff"
    scope = "contract"
    reads_only_named_columns = True
    implied = True


@dataclass(frozen=True)
class OffsetsOrdered(Check):
    """The offsets of the changes to a key tell their order: they are of one partition, and were not used again."""

    kind = "OffsetsOrdered"
    implied = True

    @property
    def reads_other_partitions(self) -> bool:
        return True


@dataclass(frozen=True)
class RevivedRowsPass(Check):
    """The rows that come back when a delivery leaves a merged table pass the rules that came after them."""

    kind = "RevivedRowsPass"
    judges_merged = True
    implied = True


@dataclass(frozen=True)
class OnQuery(Check):
    """A check of what an SQL query returns."""

    query: str

    def statements(self) -> list[sql.Sql]:
        return [sql.query(self.query)]


@dataclass(frozen=True)
class Metric(OnQuery):
    """A query's one number lies within bounds."""

    kind = "Metric"

    #: `minimum`, `maximum` or `equals`, each with a number or a query.
    bounds: tuple[tuple[str, str], ...]

    def statements(self) -> list[sql.Sql]:
        queries = [sql.query(bound) for _, bound in self.bounds if not is_number(bound)]
        return [*super().statements(), *queries]


@dataclass(frozen=True)
class Violations(OnQuery):
    """A query returns no rows."""

    kind = "Violations"
    counts_rows = True


@dataclass(frozen=True)
class Reconciled(OnQuery):
    """Several engines give a query the same answer."""

    kind = "Reconciled"

    engines: tuple[str, ...]

    def datasets(self) -> frozenset[str]:
        return frozenset()  # Here the dataset's own name means the candidate.


@dataclass(frozen=True)
class Distribution(OnColumn):
    """A column's mix of values is close to that of earlier partitions."""

    kind = "Distributed"
    compares_partitions = True
    reads_only_named_columns = True
    detects_shift = True

    max_shift: str
    baseline: int


@dataclass(frozen=True)
class Fresh(Check):
    """The data is no older than some hours."""

    kind = "Fresh"
    reads_only_named_columns = True

    hours: float
    #: An aggregate over the batch, or None for the landing time.
    measured_by: str | None

    def statements(self) -> list[sql.Sql]:
        return [sql.expression(self.measured_by)] if self.measured_by else []


@dataclass(frozen=True)
class VolumeCheck(Check):
    """A check of the number of rows."""

    reads_only_named_columns = True
    detects_shift = True


@dataclass(frozen=True)
class RowCount(VolumeCheck):
    """The number of rows lies within bounds."""

    kind = "RowCount"

    minimum: int | None
    maximum: int | None


@dataclass(frozen=True)
class Deviation(VolumeCheck):
    """The number of rows is close to that of earlier partitions."""

    kind = "Deviation"
    compares_partitions = True

    most: str
    baseline: int


@dataclass(frozen=True)
class Shrink(VolumeCheck):
    """The candidate is not much smaller than what it replaces."""

    kind = "Shrink"
    judges_merged = True
    implied = True

    most: str


@dataclass(frozen=True)
class QuarantineLimit(Check):
    """Not too many rows were set aside."""

    kind = "QuarantineLimit"
    reads_only_named_columns = True
    implied = True

    most: str


@dataclass(frozen=True)
class NothingPersonal(Check):
    """Unclassified columns hold nothing that looks like personal data."""

    kind = "NothingPersonal"
    fails_on_partial_data = True
    implied = True

    except_: tuple[str, ...]


@dataclass(frozen=True)
class AudienceConfined(Check):
    """An audience's file holds what it may see, and nothing else."""

    kind = "Confined"
    judges_merged = True

    audience: str


@dataclass(frozen=True)
class Prose(Check):
    """A promise in words, which is reported as skipped."""

    kind = "Prose"
    reads_only_named_columns = True


@dataclass(frozen=True)
class Unsupported(Check):
    """Another tool's rule that the gate cannot run, which blocks."""

    kind = "Unsupported"
    reads_only_named_columns = True

    what: str


@dataclass(frozen=True)
class KeepsReferencedKeys(Check):
    """The candidate drops no key that another dataset's rows refer to."""

    kind = "KeepsReferencedKeys"
    judges_merged = True


@dataclass(frozen=True)
class InheritedMasked(Check):
    """No audience is served, unmasked, a column that inherits a classification."""

    kind = "InheritedMasked"


@dataclass(frozen=True)
class InputsComplete(Check):
    """A derived dataset's query reads no partition that is refused or withdrawn."""

    kind = "InputsComplete"
    reads_only_named_columns = True
    implied = True
