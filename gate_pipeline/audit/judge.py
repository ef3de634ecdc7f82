"""Measurements to results: which of them block."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import day_through
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.records.measurement import Finding, Measurement, skipped
from gate_pipeline.records.report import RuleResult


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
