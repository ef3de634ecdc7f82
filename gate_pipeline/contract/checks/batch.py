"""Checks of all rows together, and of the contract itself."""

from gate_pipeline.contract import sql
from gate_pipeline.contract.checks.base import Check, OnColumn
from gate_pipeline.contract.scalars import is_number


class ContractApproved(Check):
    """The contract's last edit is approved. No audit measures this: the decision judges it from the ledger."""

    kind = "SignedOff"
    scope = "contract"
    reads_only_named_columns = True
    implied = True


class OffsetsOrdered(Check):
    """The offsets of the changes to a key tell their order: they are of one partition, and were not used again."""

    kind = "OffsetsOrdered"
    reads_other_partitions = True
    implied = True


class RevivedRowsPass(Check):
    """The rows that come back when a delivery leaves a merged table pass the rules that came after them."""

    kind = "RevivedRowsPass"
    judges_merged = True
    implied = True


class OnQuery(Check):
    """A check of what an SQL query returns."""

    query: str

    def statements(self) -> list[sql.Sql]:
        return [sql.query(self.query)]


class Metric(OnQuery):
    """A query's one number lies within bounds."""

    kind = "Metric"

    #: `minimum`, `maximum` or `equals`, each with a number or a query.
    bounds: tuple[tuple[str, str], ...]

    def statements(self) -> list[sql.Sql]:
        queries = [sql.query(bound) for _, bound in self.bounds if not is_number(bound)]
        return [*super().statements(), *queries]


class Violations(OnQuery):
    """A query returns no rows."""

    kind = "Violations"
    counts_rows = True


class Reconciled(OnQuery):
    """Several engines give a query the same answer."""

    kind = "Reconciled"

    engines: tuple[str, ...]

    def datasets(self) -> frozenset[str]:
        return frozenset()  # Here the dataset's own name means the candidate.


class Distribution(OnColumn):
    """A column's mix of values is close to that of earlier partitions."""

    kind = "Distributed"
    compares_partitions = True
    reads_only_named_columns = True
    detects_shift = True

    max_shift: str
    baseline: int


class Fresh(Check):
    """The data is no older than some hours."""

    kind = "Fresh"
    reads_only_named_columns = True

    hours: float
    #: An aggregate over the batch, or None for the landing time.
    measured_by: str | None

    def statements(self) -> list[sql.Sql]:
        return [sql.expression(self.measured_by)] if self.measured_by else []


class VolumeCheck(Check):
    """A check of the number of rows."""

    reads_only_named_columns = True
    detects_shift = True


class RowCount(VolumeCheck):
    """The number of rows lies within bounds."""

    kind = "RowCount"

    minimum: int | None
    maximum: int | None


class Deviation(VolumeCheck):
    """The number of rows is close to that of earlier partitions."""

    kind = "Deviation"
    compares_partitions = True

    most: str
    baseline: int


class Shrink(VolumeCheck):
    """The candidate is not much smaller than what it replaces."""

    kind = "Shrink"
    judges_merged = True
    implied = True

    most: str


class QuarantineLimit(Check):
    """Not too many rows were set aside."""

    kind = "QuarantineLimit"
    reads_only_named_columns = True
    implied = True

    most: str


class NothingPersonal(Check):
    """Unclassified columns hold nothing that looks like personal data."""

    kind = "NothingPersonal"
    fails_on_partial_data = True
    implied = True

    except_: tuple[str, ...]


class AudienceConfined(Check):
    """An audience's file holds what it may see, and nothing else."""

    kind = "Confined"
    judges_merged = True

    audience: str


class Prose(Check):
    """A promise in words, which is reported as skipped."""

    kind = "Prose"
    reads_only_named_columns = True


class Unsupported(Check):
    """Another tool's rule that the gate cannot run, which blocks."""

    kind = "Unsupported"
    reads_only_named_columns = True

    what: str


class KeepsReferencedKeys(Check):
    """The candidate drops no key that another dataset's rows refer to."""

    kind = "KeepsReferencedKeys"
    judges_merged = True


class InheritedMasked(Check):
    """No audience is served, unmasked, a column that inherits a classification."""

    kind = "InheritedMasked"


class InputsComplete(Check):
    """A derived dataset's query reads no partition that is refused or withdrawn."""

    kind = "InputsComplete"
    reads_only_named_columns = True
    implied = True
