"""The members of a release group move together. When they cannot, this says which of them hold the others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gate_pipeline.audit.judge import causes
from gate_pipeline.common.text import first_few
from gate_pipeline.records.report import SUCCESSFUL
from gate_pipeline.release.decision import Decision, excused, fails_only_by
from gate_pipeline.release.plan import DatasetPlan, ReleasePlan


def hold_together(plan: ReleasePlan, decided: Mapping[str, Sequence[Decision]]) -> list[Decision]:
    """The members' decisions, given by dataset, with every release held back unless all members pass."""
    failing = [part for part in plan.parts if part.missing or _unsuccessful(decided[part.dataset])]
    if not failing:
        return [decision for part in plan.parts for decision in decided[part.dataset]]
    # A rule that fails on a missing or broken sibling says nothing about the member whose rule it is.
    broken = {part.dataset for part in failing if not _is_excused(part, decided[part.dataset], plan.datasets)}
    holders = [part for part in failing if not _is_excused(part, decided[part.dataset], broken)]
    names = tuple(sorted(part.dataset for part in holders))
    why = "; ".join(_why_it_holds(part, decided[part.dataset]) for part in holders)
    result: list[Decision] = []
    for part in plan.parts:
        if part.dataset in names:
            result += decided[part.dataset]
        else:
            asked = decided[part.dataset][: len(part.candidates)]
            result += [_hold(plan, decision, names, why) for decision in asked]
    return result


def _unsuccessful(decided: Sequence[Decision]) -> list[Decision]:
    return [decision for decision in decided if decision.outcome not in SUCCESSFUL]


def _is_excused(part: DatasetPlan, decided: Sequence[Decision], datasets: Collection[str]) -> bool:
    """Whether nothing stops the member but its rules that read those other datasets."""
    refused = _unsuccessful(decided)
    if part.missing or any(each.outcome != "blocked" or each.code not in (None, "fails_beside") for each in refused):
        return False
    results = [result for decision in refused for result in decision.results]
    return fails_only_by(part.contract, results, set(datasets) - {part.dataset})


def _why_it_holds(part: DatasetPlan, decided: Sequence[Decision]) -> str:
    name = part.contract.name
    if part.missing:
        return f"{name} is missing"
    refused = _unsuccessful(decided)
    rules = list(dict.fromkeys(result.id for decision in refused for result in causes(decision.results)))
    named = first_few(rules, 3)
    first = refused[0]
    if first.code == "fails_beside":
        return f"the served rows of {name} would fail {named}"
    if first.outcome == "blocked":
        return f"{name} is refused" + (f" ({named})" if named else "")
    states = {"passed": "is a draft", "rolled_back": "was rolled back, and has nothing new"}
    return f"{name} {states.get(first.outcome, 'is superseded')}"


def cause_of_hold(reason: str | None) -> str:
    """The part of a held member's reason that says who holds it, and why."""
    return (reason or "").partition(": ")[2]


def _hold(plan: ReleasePlan, decision: Decision, holders: tuple[str, ...], why: str) -> Decision:
    if decision.outcome == "unchanged":
        return decision
    results = excused(decision.results)
    if decision.code == "fails_beside":
        reason = f"it stays as it is served, and its rules on the others wait: {why}"
        return replace(decision, outcome="unchanged", results=results, reason=reason, code="stands")
    reason = f"it is held with the release group {plan.group}: {why}"
    return replace(decision, outcome="blocked", results=results, reason=reason, code="held", held_by=holders)
