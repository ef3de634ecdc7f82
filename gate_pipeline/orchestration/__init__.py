"""The gate in Dagster: assets, checks, jobs, schedules and sensors."""

from gate_pipeline.orchestration.assembly import build_definitions

__all__ = ["build_definitions"]
