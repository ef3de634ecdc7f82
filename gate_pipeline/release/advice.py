"""What to do after a decision, and the commands that messages tell people to run."""

import shlex
from collections.abc import Sequence

from gate_pipeline.audit.judge import causes
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partition_option
from gate_pipeline.contract.rules import APPROVAL_RULE_ID
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.records.evidence import Evidence
from gate_pipeline.records.report import RuleResult
from gate_pipeline.release.decision import Decision
from gate_pipeline.sources.registry import source_type
from gate_pipeline.store.repeats import CHANGED_FILE


def command_target(contract: Contract, partition: str) -> str:
    """How a command names one partition or delivery."""
    return contract.name + partition_option(partition)


def withdraw_command(contract: Contract, unit: str) -> str:
    return f"gate rollback {command_target(contract, unit)} --withdraw --owner YOU --reason WHY"


def restore_command(contract: Contract, unit: str, generation: str | None) -> str:
    return f"gate rollback {command_target(contract, unit)} --to {generation} --owner YOU --reason WHY"


def waive_command(target: str, rule: str) -> str:
    return f"gate waive {target} --rule {shlex.quote(rule)} --owner YOU --reason WHY --expires DATE"


def can_be_waived(blocking: Sequence[RuleResult]) -> bool:
    return all(result.severity == "waivable" and result.status == "failed" for result in blocking)


def next_step(contract: Contract, decision: Decision) -> str | None:
    evidence, blocking = decision.evidence, causes(decision.results)
    target = command_target(contract, evidence.partition)
    again = f"gate run {contract.name} --quarantined"
    if evidence.whole:
        look = f"readers still get these rows: look for a missing or doubled delivery in  gate history {target}"
        return look if blocking else None
    if decision.held_by:
        holders = decision.held_by
        return f"it is released together with {' and '.join(holders)}. See what that needs:  gate status {holders[0]}"
    if decision.code == "fails_beside":
        return f"deliver rows that agree with the new ones, or have those corrected, then  gate run {target}"
    if decision.code == "holds_taken_out":
        return f"correct or remove that file; or, if it is right after all:  gate run {target} --correction"
    if decision.code == "barred_unserved":
        return f"deliver a corrected file; or, if this one is right:  gate run {target} --correction"
    if decision.outcome == "rolled_back":
        return f"deliver a corrected file, or  {restore_command(contract, evidence.partition, evidence.generation)}"
    if decision.code == "contract_changed":
        return f"run it under the new contract with  gate run {target}"
    if decision.outcome != "blocked":
        return f"see the rows set aside with  gate show {target} --rows rows.csv" if evidence.rows.quarantined else None
    if any(result.id == APPROVAL_RULE_ID for result in blocking):
        return f"gate approve {contract.name} --owner YOU --reason WHY  or undo the edit, then  gate run {target}"
    if decision.code == "not_rebuilt":
        if is_delivery(evidence.partition):
            return f"correct, waive or withdraw the deliveries that fail, then  {again} --atomic  or undo the edit"
        return f"correct or waive the partitions that fail, then  {again} --atomic  or undo the edit"
    if decision.code == "served_but_failing":
        unless = ", unless later changes have replaced them" if contract.delivery.merges else ""
        return f"readers still get these rows{unless}: deliver a corrected file, then  gate run {target}"
    if evidence.merge and evidence.merge.held_by and not blocking:
        return f"correct, waive or withdraw {unit_label(evidence.merge.held_by)}, then  {again}"
    if not blocking and is_delivery(evidence.partition):
        return f"correct or withdraw the other deliveries, then  {again} --atomic"
    if not blocking:
        return "fix the other partitions, then run the range again with --atomic"
    if all(result.status == "errored" for result in blocking):
        return f"fix what stopped {blocking[0].id}, then  {again}"
    if any(result.id == "delivery.repeated" for result in blocking):
        return _after_repeat(contract, evidence, blocking)
    source = source_type(contract)
    fix = source.how_to_correct
    if not source.fetches:
        again = f"gate run {target} --file FILE"
    if can_be_waived(blocking):
        return f"{fix}, or accept it with  {waive_command(target, blocking[0].id)}  and then  gate run {target}"
    return f"{fix}, then  {again}"


def _after_repeat(contract: Contract, evidence: Evidence, blocking: Sequence[RuleResult]) -> str:
    target = command_target(contract, evidence.partition)
    repeat = next(result for result in blocking if result.id == "delivery.repeated")
    if CHANGED_FILE in repeat.message:
        withdraw = withdraw_command(contract, evidence.given or "")
        return f"{withdraw}  then run each file of that partition, like  gate run {target}"
    if evidence.replaces:
        return f"deliver the right file, or the served one again to keep it:  gate run {target} --file FILE"
    withdraw = f"if it was sent twice:  {withdraw_command(contract, evidence.partition)}"
    if len(blocking) > 1:
        return withdraw
    return f"{withdraw}  or, to serve the rows again,  {waive_command(target, repeat.id)}"
