"""Partitions that are released together: those of an atomic range, and those rebuilt to go with them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from gate_pipeline.audit.judge import causes
from gate_pipeline.common.text import first_few, plural
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.report import PASSING, SUCCESSFUL
from gate_pipeline.release.decision import Decision, State, decide
from gate_pipeline.release.groups import hold_together
from gate_pipeline.release.plan import ReleasePlan

_NOT_REBUILT = "the change of type or audience moves nothing"


def decide_plan(
    plan: ReleasePlan, evidence: Mapping[str, Evidence], states: Mapping[str, State], now: datetime
) -> list[Decision]:
    """Decide on all or none. `evidence` and `states` are by generation."""
    decided = {}
    for part in plan.parts:
        own = [decide(part.contract, each.event, evidence[each.id], states[each.id], now) for each in part.generations]
        asked = len(part.candidates)
        decided[part.dataset] = all_or_none(own[:asked], own[asked:], part.missing)
    return hold_together(plan, decided)


def all_or_none(asked: Sequence[Decision], rebuilt: Sequence[Decision], held_by: Sequence[str]) -> list[Decision]:
    """The decisions on the partitions that were asked for, and then those on the rebuilt ones worth reporting.

    A rebuilt partition that passed but cannot move is still served as it was, so nothing is said of it.
    """
    of_deliveries = any(is_delivery(each.evidence.partition) for each in rebuilt)
    noun, nouns = ("delivery", "deliveries") if of_deliveries else ("partition", "partitions")
    failing = [each for each in rebuilt if each.outcome not in PASSING]
    if failing:
        named = [f"{unit_label(each.evidence.partition)} ({_cause(each)})" for each in failing]
        reason = f"{_NOT_REBUILT}: rebuilt from raw, these served {nouns} fail: {first_few(named, 20)}"
        held = [_hold_for_rebuild(each, reason) for each in asked]
        own_reason = f"{_NOT_REBUILT}: this {noun} is served, and fails when it is rebuilt from raw"
        return [
            *held,
            *(each if each.reason else replace(each, reason=own_reason, code="not_rebuilt") for each in failing),
        ]
    if refused := [*held_by, *(each.evidence.partition for each in asked if each.outcome not in SUCCESSFUL)]:
        reason = f"it passed, but is held back with {first_few([unit_label(unit) for unit in refused], 5)}"
        return [
            replace(each, outcome="blocked", reason=reason) if each.outcome == "published" else each for each in asked
        ]
    if not rebuilt:
        return list(asked)
    others = plural(len(rebuilt), f"other {noun}")
    reason = f"for the change of type or audience, {others} rebuilt from raw moved with it"
    return [*(replace(each, reason=reason, code=None) for each in asked), *rebuilt]


def _hold_for_rebuild(decision: Decision, reason: str) -> Decision:
    if decision.outcome == "published" or (decision.outcome == "blocked" and not decision.reason):
        return replace(decision, outcome="blocked", reason=reason, code="not_rebuilt")
    return decision


def _cause(decision: Decision) -> str:
    return first_few([result.id for result in causes(decision.results)], 3) or decision.outcome
