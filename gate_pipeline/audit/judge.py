"""Measurements to results: which of them block."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.periods import end_of_day
from gate_pipeline.contract.rules import Rule, rules_of
from gate_pipeline.records.measurement import Finding, Measurement, skipped
from gate_pipeline.records.report import RuleResult

_NO_RESULT = Finding(status="errored", message="the evidence has no result for this rule")


def judge(
    contract: Contract, measurements: Iterable[Measurement], now: datetime, approval: Finding | None = None
) -> list[RuleResult]:
    """A result for every rule of the contract. One that was not measured as it is defined today is an error."""
    measured = {measurement.id: measurement for measurement in measurements}
    approval = approval or skipped("needs the ledger, which only `gate run` has")
    results = []
    for rule in rules_of(contract):
        measurement = measured.pop(rule.id, None)
        if rule.check.scope == "contract":
            measurement = _as_measurement(rule, approval)
        elif measurement is None or measurement.fingerprint != rule.fingerprint:
            measurement = _as_measurement(rule, _NO_RESULT)
        results.append(_result(contract, rule, measurement, now))
    # What belongs to no rule of the contract is advice, and never blocks.
    return [*results, *(RuleResult(**dict(advice)) for advice in measured.values())]


def judge_as_recorded(
    contract: Contract,
    measurements: Iterable[Measurement],
    then: datetime,
    approval: Finding,
    faults: Mapping[str, bool],
) -> list[RuleResult]:
    """The results of a past attempt. Rules that the gate has gained or redefined since then play no part.

    `faults` has the rules that did not pass then, each with whether it blocked.
    """
    measured = {measurement.id: measurement for measurement in measurements}
    results = []
    for rule in rules_of(contract):
        if rule.check.scope == "contract":
            results.append(_result(contract, rule, _as_measurement(rule, approval), then))
        elif rule.id in measured or rule.id in faults:
            measurement = measured.pop(rule.id, None) or _as_measurement(rule, _NO_RESULT)
            results.append(_result(contract, rule, measurement, then))
    others = [RuleResult(**dict(other), blocking=faults.get(other.id, False)) for other in measured.values()]
    return [*results, *others]


def measures_every_rule(contract: Contract, measurements: Iterable[Measurement]) -> bool:
    """Whether each rule was measured as it is defined today, which an upgrade can make untrue."""
    measured = {(measurement.id, measurement.fingerprint) for measurement in measurements}
    return all((rule.id, rule.fingerprint) in measured for rule in rules_of(contract) if rule.check.scope != "contract")


def is_on_trial(contract: Contract, rule: Rule, now: datetime) -> bool:
    """Whether the rule only warns for now, because its `warn_until` has not passed."""
    return rule.warn_until is not None and now < end_of_day(contract, rule.warn_until)


def _as_measurement(rule: Rule, finding: Finding) -> Measurement:
    about = {name: getattr(rule, name) for name in ("id", "severity", "owner", "expected", "fingerprint")}
    return Measurement(**dict(finding), **about)


def _result(contract: Contract, rule: Rule, measurement: Measurement, now: datetime) -> RuleResult:
    fields: dict[str, Any] = dict(measurement)
    if is_on_trial(contract, rule, now):
        fields |= {"severity": "warn", "warn_until": rule.warn_until}
    failed = fields["status"] == "failed" and fields["severity"] in ("block", "waivable")
    return RuleResult(**fields, blocking=failed or fields["status"] == "errored")


def causes(results: Sequence[RuleResult]) -> list[RuleResult]:
    """The blocking results, less those that only follow from another blocking one."""
    blocking = {result.id for result in results if result.blocking}
    return [result for result in results if result.blocking and result.cause not in blocking]
