"""`gate check` on the deliveries of a release group: the rules between members, and one verdict for all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gate_pipeline.audit.context import Hashes, KeyHasher
from gate_pipeline.audit.judge import causes, judge
from gate_pipeline.audit.runner import measure, open_context
from gate_pipeline.builder.generation import build
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.contract.rules import datasets_read, rules_of
from gate_pipeline.engines.relations import Candidate, Slice
from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.files.locations import Location
from gate_pipeline.producer.check import NEXT_STEP, CheckResult, missing_result


def check_groups(results: Sequence[CheckResult]) -> list[CheckResult]:
    """The results of single deliveries, with those of each group's members judged together."""
    by_group = defaultdict(list)
    for result in results:
        by_group[result.contract.release_group].append(result)
    checked = by_group.pop(None, [])
    for members in by_group.values():
        with temporary_folder() as folder:
            deliveries = [_Delivery(each, folder / str(n)) for n, each in enumerate(members)]
            judged = [_with_sibling_rules(each, deliveries, folder) for each in deliveries]
        judged += _missing(judged)
        checked += [_held_by_siblings(each, judged) for each in judged]
    return checked


@dataclass(frozen=True)
class _Delivery:
    result: CheckResult
    folder: Path

    @cached_property
    def candidate(self) -> Candidate:
        """All its rows and columns, of which a check of one delivery keeps only some."""
        contract, key, files = self.result.contract, self.result.report.partition, self.result.delivery
        assert files
        partition = partitioning_of(contract).find(key) if key else None
        return Candidate(self.folder, build(contract, files, partition, self.folder), key)


@dataclass
class _CheckedTables:
    """What stands in for the served data: each member's table, made of its deliveries among the checked files."""

    roots: Sequence[Location]
    deliveries: Mapping[str, Sequence[_Delivery]]

    def contract(self, dataset: str) -> Contract | None:
        return next((each.result.contract for each in self.deliveries.get(dataset, ())), None)

    def described_by(self, dataset: str) -> Contract | None:
        return self.contract(dataset)

    def active_contract(self, dataset: str) -> Contract | None:
        return self.contract(dataset)

    def slices(self, dataset: str) -> list[Slice]:
        return [each.candidate.slice for each in self.deliveries.get(dataset, ())]

    def narrow(self, dataset: str, index: str, slices: list[Slice], hashes: Hashes, hasher: KeyHasher) -> list[Slice]:
        return slices

    def history(self, dataset: str) -> Sequence[Contract]:
        return ()

    def gaps(self, dataset: str) -> Mapping[str, str]:
        return {}

    def replaced(self, unit: str) -> Slice | None:
        return None

    def repeat_of(self, unit: str) -> str | None:
        return None

    def earlier(self, partition: str, count: int) -> list[Slice]:
        return []

    def dependents(self) -> list[Contract]:
        return []


def _with_sibling_rules(own: _Delivery, group: Sequence[_Delivery], root: Path) -> CheckResult:
    """The result, with the rules judged that read only members which passed their own rules in that partition."""
    result, contract, report = own.result, own.result.contract, own.result.report
    if report.audited_at is None:
        return result
    sound = [each for each in group if each is own or each.result.report.ok]
    present = {each.result.contract.dataset for each in sound if _go_together(each.result, result)}
    wanted = {
        rule.id
        for rule in rules_of(contract)
        if rule.check.datasets() <= present and rule.check.datasets() & datasets_read(contract)
    }
    if not wanted:
        return result
    tables = defaultdict(list)
    for each in sound:
        if partitioning_of(contract).keeps_history or _go_together(each.result, result):
            tables[each.result.contract.dataset].append(each)
    local = contract.model_copy(update={"engine": "duckdb"})  # No cluster could read this machine's files.
    with open_context(local, own.candidate, report.audited_at, served=_CheckedTables([root], tables)) as context:
        measured = measure(context, lambda rule: rule.id in wanted)
    judged = {each.id: each for each in judge(contract, measured, report.audited_at) if each.id in wanted}
    rules = tuple(judged.get(each.id, each) for each in report.rules)
    refusal = {"outcome": "blocked", "next_step": NEXT_STEP} if causes(rules) else {}
    return replace(result, report=report.model_copy(update={"rules": rules, **refusal}))


def _go_together(one: CheckResult, other: CheckResult) -> bool:
    """Whether they are of one partition. A delivery that does not say which it is of may be of any."""
    keys = (one.report.partition, other.report.partition)
    return None in keys or keys[0] == keys[1]


def _missing(group: Sequence[CheckResult]) -> list[CheckResult]:
    """A result for each member that has deliveries among the files, but none for another member's partition."""
    missing: list[CheckResult] = []
    for member in {each.contract.dataset: each.contract for each in group}.values():
        for other in group:
            if not any(each.contract is member and _go_together(each, other) for each in (*group, *missing)):
                reason = f"{other.contract.name} has files for it, and is released only with {member.name}"
                missing.append(missing_result(member, other.report.partition, reason))
    return missing


def _held_by_siblings(result: CheckResult, group: Sequence[CheckResult]) -> CheckResult:
    others = [each for each in group if each.contract is not result.contract and _go_together(each, result)]
    states = {"missing": "is missing", "blocked": "is refused"}
    why = dict.fromkeys(f"{each.contract.name} {states[each.report.outcome]}" for each in others if not each.report.ok)
    if not (why and result.report.ok):
        return result
    reason = f"it would be held with the release group {result.contract.release_group}: {'; '.join(why)}"
    return replace(result, report=result.report.model_copy(update={"outcome": "blocked", "reason": reason}))
