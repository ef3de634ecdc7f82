"""A dataset's job and its schedule, and the schedule of the daily upkeep."""

from collections.abc import Iterator, Sequence

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.orchestration.partitions import dagster_key
from gate_pipeline.orchestration.scope import DATASET_TAG


def job_name(dataset: str) -> str:
    return f"{dataset}_gate"


def gate_job(dataset: str, keys: Sequence[dg.AssetKey], group: str | None = None):  # type: ignore[no-untyped-def]  # The type is private.
    subject = f"{dataset}, with the rest of the release group {group}" if group else dataset
    return dg.define_asset_job(
        job_name(dataset),
        selection=dg.AssetSelection.assets(*keys),
        description=f"Land, build, audit and publish one partition of {subject}.",
        # The steps are strictly in order, and a process for each would cost more than all of them.
        executor_def=dg.in_process_executor,
        tags={DATASET_TAG: dataset},
    )


def dataset_schedule(contract: Contract, running: bool) -> dg.ScheduleDefinition:
    assert contract.schedule
    partitioning = partitioning_of(contract)
    calendar = partitioning.calendar

    def newest(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        period = calendar.newest_complete(context.scheduled_execution_time) if calendar else None
        if calendar and period is None:
            yield dg.SkipReason("The partition that ended last is outside partition.start and partition.end.")
            return
        owed = [partition.key for partition in partitioning.of_period(period) if partitioning.expected(partition)]
        if period and not owed:
            yield dg.SkipReason(f"No delivery is due for {period.key}.")
        for key in owed:
            # Dagster keeps several runs of one tick apart by their run keys.
            yield dg.RunRequest(key if partitioning.by else None, partition_key=dagster_key(contract, key))

    what = "the newest complete partition" if calendar else "the dataset"
    return dg.ScheduleDefinition(
        name=f"{contract.dataset}_schedule",
        job_name=job_name(contract.dataset),
        cron_schedule=contract.schedule,
        execution_timezone=contract.timezone,
        execution_fn=newest,
        description=f"Runs {what}, once for each {partitioning.by}." if partitioning.by else f"Runs {what}.",
        default_status=_status(running),
    )


def gc_schedule(job: dg.JobDefinition, running: bool) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        f"{job.name}__daily",
        job=job,
        run_config={"compact": True},
        cron_schedule="17 4 * * *",
        execution_timezone="UTC",
        default_status=_status(running),
    )


def _status(running: bool) -> dg.DefaultScheduleStatus:
    return dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED
