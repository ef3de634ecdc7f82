"""`gate check`: the audit of files against a contract, with no store."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from gate_pipeline.audit.judge import causes, judge
from gate_pipeline.audit.merged import MergedTable, obstacle_to_merging
from gate_pipeline.audit.runner import measure, open_context
from gate_pipeline.builder.merge import merge_changes, merge_failure
from gate_pipeline.builder.parquet_options import CURRENT_WRITER
from gate_pipeline.catalog.loader import load_contract
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of, why_partition_is_needed
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.engines.duckdb import EngineError
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.errors import MissingDelivery
from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.files.locations import Location
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.producer.prefilter import prefilter
from gate_pipeline.records.measurement import Finding
from gate_pipeline.records.report import Report, file_reports
from gate_pipeline.settings import PathLike
from gate_pipeline.sources import paths

NEXT_STEP = "correct the data, then check it again"


@dataclass(frozen=True)
class CheckResult:
    """A report, with what a CI system or a supplier needs besides."""

    report: Report
    contract: Contract
    #: The location of each file that the report names.
    paths: Mapping[str, Location] = field(default_factory=dict)
    delivery: Delivery | None = None


def check(data: paths.Data, contract: Contract | PathLike, *, partition: str | None = None) -> Report:
    """Audit paths, or an Arrow, pandas or Polars frame, as one delivery. Nothing is stored.

    Rules that need the served data are reported as skipped. So are those that need the partition,
    unless it is given or the files lie at the contract's `source.path`.
    """
    return check_delivery(data, contract, partition).report


def check_delivery(data: paths.Data, contract: Contract | PathLike, partition: str | None = None) -> CheckResult:
    contract = contract if isinstance(contract, Contract) else load_contract(contract)
    known = partitioning_of(contract).parse(partition) if partition else None
    now = datetime.now(UTC)
    with temporary_folder() as folder:
        try:
            delivery = paths.delivery_from_data(contract, data, known, folder)
        except MissingDelivery as error:
            return missing_result(contract, partition, str(error))
        at_source = {paths.partition_of(contract, file.path) for file in delivery.files}
        if known is None and len(at_source) == 1 and (known := at_source.pop()):
            delivery = Delivery(delivery.files, delivery.control or paths.control_at_source(contract, known))
        if known is None and mode_of(contract).adds_rows and not why_partition_is_needed(contract):
            known = partitioning_of(contract).span(now)
        whole, suspects = prefilter(contract, delivery, known, now, folder)
        with open_context(contract, suspects, now) as context:
            measured = measure(context, lambda rule: rule.id in suspects.cleared)
        merged = _merged_alone(contract, whole, folder) if contract.delivery.merges else None
        with open_context(contract, whole, now, merged=merged) as context:
            measured += measure(context, lambda rule: rule.id not in suspects.cleared)
    results = judge(contract, measured, now)
    blocked = bool(causes(results))
    report = Report(
        dataset=contract.name,
        partition=whole.partition,
        outcome="blocked" if blocked else "passed",
        audited_at=now,
        contract_version=contract.version,
        rows=whole.manifest.rows,
        files=file_reports(whole.manifest.files),
        rules=tuple(results),
        next_step=NEXT_STEP if blocked else None,
    )
    return CheckResult(report, contract, {mask_personal(file.name): file.path for file in delivery.files}, delivery)


def _merged_alone(contract: Contract, delivery: Candidate, scratch: Path) -> MergedTable:
    """The table that the delivery would make if it were the first."""
    result: Candidate | Finding | None = obstacle_to_merging(contract, delivery.manifest)
    if result is None:
        folder = scratch / "merged"
        try:
            result = Candidate(
                folder, merge_changes(contract, None, [delivery.slice], folder, CURRENT_WRITER, scratch), ""
            )
        except EngineError as error:
            result = merge_failure(error)
    return MergedTable(result, [delivery.slice], lambda _: delivery, [delivery.folder])


def missing_result(contract: Contract, partition: str | None, reason: str) -> CheckResult:
    return CheckResult(Report(dataset=contract.name, partition=partition, outcome="missing", reason=reason), contract)
