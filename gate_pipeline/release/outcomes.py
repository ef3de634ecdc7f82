"""A decision as the ledger records it, and as a report tells it."""

from datetime import datetime

from gate_pipeline.audit.judge import causes
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.units import delivery_label, partition_of
from gate_pipeline.records.events import Decided, Fault, Pointer
from gate_pipeline.records.reasons import format_1_code
from gate_pipeline.records.report import Report, Serving, file_reports
from gate_pipeline.release.advice import command_target, next_step
from gate_pipeline.release.decision import Decision
from gate_pipeline.sources.registry import source_type


def decided_event(decision: Decision, at: datetime, run: str | None, kind: type[Decided] = Decided) -> Decided:
    evidence = decision.evidence
    return kind(
        at=at,
        run=run,
        partition=evidence.partition,
        landing=evidence.landing,
        generation=evidence.generation,
        attempt=evidence.attempt,
        contract=evidence.contract.fingerprint,
        outcome=decision.outcome,
        reason=decision.reason,
        # Left out where the wording gives it, which keeps the store readable for older hosts.
        reason_code=None if format_1_code(decision.reason) == decision.code else decision.code,
        rows=evidence.rows.accepted,
        quarantined=evidence.rows.quarantined,
        faults=tuple(
            Fault(**{name: getattr(result, name) for name in Fault.model_fields})
            for result in decision.results
            if result.status not in ("passed", "skipped") and (not result.cause or result in causes(decision.results))
        ),
        waivers=decision.waivers,
        approval=decision.approval,
        partitions=evidence.partitions,
        held_by=decision.held_by,
    )


def serving_of(pointer: Pointer | None) -> Serving | None:
    if pointer is None or pointer.generation is None:
        return None
    return Serving(
        partition=partition_of(pointer.unit),
        generation=pointer.generation,
        release=pointer.release,
        rows=pointer.rows,
    )


def report(contract: Contract, decision: Decision, served: Pointer | None, kept: str) -> Report:
    evidence = decision.evidence
    return Report(
        dataset=contract.name,
        partition=partition_of(evidence.partition, evidence.given),
        delivery=delivery_label(evidence.partition),
        partitions=evidence.partitions,
        outcome=decision.outcome,
        reason=decision.reason,
        generation=evidence.generation,
        attempt=evidence.attempt,
        landing=evidence.landing or None,
        audited_at=evidence.clock,
        contract_version=evidence.contract.version,
        rows=evidence.rows,
        files=file_reports(evidence.files),
        rules=tuple(decision.results),
        serving=None if evidence.whole else serving_of(served),
        kept=None if evidence.whole else kept,
        raw={mask_personal(name): sha256 for name, sha256 in evidence.raw.items()},
        amendments=tuple(each.masked() for each in evidence.amendments),
        next_step=next_step(contract, decision),
    )


def missing_report(contract: Contract, partition: str, cause: str, served: Pointer | None) -> Report:
    """The report of a partition that has nothing to land."""
    source = source_type(contract)
    file_option = "" if source.fetches else " --file FILE"
    return Report(
        dataset=contract.name,
        partition=partition_of(partition),
        delivery=delivery_label(partition),
        outcome="missing",
        reason=cause,
        serving=serving_of(served),
        next_step=f"{source.how_to_deliver}, then  gate run {command_target(contract, partition)}{file_option}",
    )
