"""What happened to one partition: the outcome, each rule's result, and the next step."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Any, Literal

from pydantic import Field

from gate_pipeline.audit.manifest import FileRead, RowCounts
from gate_pipeline.audit.masking import without_personal
from gate_pipeline.audit.measurement import Coverage, Finding, Measurement, skipped
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import day_through
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.contract.scalars import Model

Outcome = Literal["published", "unchanged", "passed", "blocked", "superseded", "rolled_back", "missing"]


class WaiverCited(Model):
    """A waiver as a report cites it."""

    id: str
    owner: str
    reason: str
    expires: datetime


class RuleResult(Measurement):
    """A measurement as judged at one moment. Under `warn_until` its severity reads `warn`."""

    blocking: bool = False
    warn_until: date | None = None
    waivers: tuple[WaiverCited, ...] = ()
    fingerprint: str = Field(exclude=True)
    transient: bool = Field(False, exclude=True)
    coverage: tuple[Coverage, ...] = Field((), exclude=True)
    valid_until: datetime | None = Field(None, exclude=True)


class FileReport(Model):
    name: str
    rows: int
    detected: dict[str, str]


class Serving(Model):
    """What readers get for the partition."""

    partition: str | None
    generation: str
    release: int
    rows: int


class Report(Model):
    dataset: str
    partition: str | None
    outcome: Outcome
    #: Why, when the rules do not say it.
    reason: str | None = None
    generation: str | None = None
    attempt: str | None = None
    landing: int | None = None
    audited_at: datetime | None = None
    contract_version: str | None = None
    rows: RowCounts = Field(default_factory=RowCounts)
    files: tuple[FileReport, ...] = ()
    rules: tuple[RuleResult, ...] = ()
    serving: Serving | None = None
    #: The folder that holds the delivered bytes, by SHA-256.
    kept: str | None = None
    #: By delivered name, its file in that folder.
    raw: dict[str, str] = Field(default_factory=dict)
    next_step: str | None = None

    @property
    def ok(self) -> bool:
        """Whether the data passed. Commands exit with 1 when it did not."""
        return self.outcome in ("published", "unchanged", "passed")

    def rule(self, id: str) -> RuleResult:
        return {result.id: result for result in self.rules}[id]


def file_reports(files: Iterable[FileRead]) -> tuple[FileReport, ...]:
    return tuple(FileReport(name=without_personal(file.name), rows=file.rows, detected=file.detected) for file in files)


def judge(
    contract: Contract, measurements: Iterable[Measurement], now: datetime, approval: Finding | None = None
) -> list[RuleResult]:
    """A result for every rule of the contract, whether or not it was measured. `approval` comes from the ledger."""
    measured, rules = {measurement.id: measurement for measurement in measurements}, rules_of(contract)
    approval = approval or skipped("needs the ledger, which only `gate run` has")
    measured |= {
        r.id: Measurement(**dict(approval), **_about(r)) for r in rules if isinstance(r.check, checks.ContractApproved)
    }
    results = [_judged(contract, rule, measured.pop(rule.id, None), now) for rule in rules]
    return [*results, *(RuleResult(**dict(advice)) for advice in measured.values())]


def _about(rule: Rule) -> dict[str, Any]:
    return {name: getattr(rule, name) for name in ("id", "severity", "owner", "expected", "fingerprint")}


def _judged(contract: Contract, rule: Rule, measurement: Measurement | None, now: datetime) -> RuleResult:
    fields: dict[str, Any]
    if measurement and measurement.fingerprint == rule.fingerprint:
        fields = dict(measurement)
    else:
        fields = {"status": "errored", "message": "the evidence has no result for this rule", **_about(rule)}
    if rule.warn_until and now < day_through(contract, rule.warn_until):
        fields |= {"severity": "warn", "warn_until": rule.warn_until}
    failed = fields["status"] == "failed" and fields["severity"] in ("block", "waivable")
    return RuleResult(**fields, blocking=failed or fields["status"] == "errored")


def causes(results: Sequence[RuleResult]) -> list[RuleResult]:
    """The blocking results, less those that only follow from another blocking one."""
    blocking = {result.id for result in results if result.blocking}
    return [result for result in results if result.blocking and result.cause not in blocking]
