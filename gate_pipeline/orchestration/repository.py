"""A whole code location that is built only as far as it is used.

Every run loads its code location again, and with hundreds of contracts that takes longer than the run.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import dagster as dg

from gate_pipeline.errors import GateError
from gate_pipeline.orchestration.jobs import job_name

#: Given a dataset, the definitions that its job needs. Given None, all.
Build = Callable[[str | None], dg.Definitions]


def repository_of(build: Build) -> dg.RepositoryDefinition:
    # Dagster's name for the repository of a `Definitions`. The state of schedules and sensors is kept under it.
    return dg.RepositoryDefinition("__repository__", repository_data=_LazyRepositoryData(build))


def _data(definitions: dg.Definitions) -> dg.RepositoryData:
    return definitions.get_repository_def()._repository_data


def _delegate(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(self._full, name)(*arguments)


class _LazyRepositoryData(dg.RepositoryData):
    def __init__(self, build: Build) -> None:
        self._build = build
        self._jobs: dict[str, dg.JobDefinition] = {}

    @cached_property
    def _full(self) -> dg.RepositoryData:
        return _data(self._build(None))

    def get_job(self, job_name: str) -> dg.JobDefinition:
        if "_full" in vars(self):
            return self._full.get_job(job_name)
        if job_name not in self._jobs:
            self._jobs[job_name] = (self._build_for_job(job_name) or self._full).get_job(job_name)
        return self._jobs[job_name]

    def _build_for_job(self, job: str) -> dg.RepositoryData | None:
        if not job.endswith(job_name("")):
            return None
        try:
            partial = _data(self._build(job.removesuffix(job_name(""))))
        except GateError:
            return None  # The full repository has a job in its place that says what is wrong.
        return partial if partial.has_job(job) else None

    get_all_jobs = _delegate("get_all_jobs")
    get_job_names = _delegate("get_job_names")
    has_job = _delegate("has_job")
    get_all_schedules = _delegate("get_all_schedules")
    get_all_sensors = _delegate("get_all_sensors")
    get_top_level_resources = _delegate("get_top_level_resources")
    get_env_vars_by_top_level_resource = _delegate("get_env_vars_by_top_level_resource")
    get_source_assets_by_key = _delegate("get_source_assets_by_key")
    get_assets_defs_by_key = _delegate("get_assets_defs_by_key")
    get_asset_checks_defs_by_key = _delegate("get_asset_checks_defs_by_key")
    get_asset_job_nodes = _delegate("get_asset_job_nodes")
    load_all_definitions = _delegate("load_all_definitions")
