"""The schedules of datasets and of garbage collection."""

import dagster as dg

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.periods import Calendar
from gate_pipeline.orchestration.jobs import job_name


def dataset_schedule(contract: Contract, running: bool) -> dg.ScheduleDefinition:
    assert contract.schedule

    def newest(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if contract.partition is None:
            return dg.RunRequest()
        calendar = Calendar(contract)
        partition = calendar.newest_complete(context.scheduled_execution_time)
        if partition is None:
            return dg.SkipReason("The partition that ended last is outside partition.start and partition.end.")
        if not calendar.expected(partition):
            return dg.SkipReason(f"No delivery is due for {partition.key}.")
        return dg.RunRequest(partition_key=partition.key)

    return dg.ScheduleDefinition(
        name=f"{contract.dataset}_schedule",
        job_name=job_name(contract.dataset),
        cron_schedule=contract.schedule,
        execution_timezone=contract.timezone,
        execution_fn=newest,
        description="Runs the newest complete partition." if contract.partition else "Runs the dataset.",
        default_status=_status(running),
    )


def gc_schedule(job: dg.JobDefinition, running: bool) -> dg.ScheduleDefinition:
    name = f"{job.name}__daily"
    return dg.ScheduleDefinition(
        name, job=job, cron_schedule="17 4 * * *", execution_timezone="UTC", default_status=_status(running)
    )


def _status(running: bool) -> dg.DefaultScheduleStatus:
    return dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED
