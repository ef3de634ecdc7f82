"""What workspace.yaml loads: the contracts and the store that the environment names."""

from functools import cache

import dagster as dg

from gate_pipeline import settings
from gate_pipeline.gate import Gate
from gate_pipeline.orchestration.assembly import Assembly
from gate_pipeline.orchestration.repository import repository_of


@cache
def _definitions(dataset: str | None) -> dg.Definitions:
    automate = settings.AUTOMATE.read().lower() not in ("false", "0", "no", "off")
    definitions = Assembly(Gate(), "gate", automate).build(dataset)
    # The executor is also for the Materialize button, which runs no named job.
    return dg.Definitions.merge(definitions, dg.Definitions(executor=dg.in_process_executor))


repository = repository_of(_definitions)


def __getattr__(name: str) -> dg.Definitions:
    """`defs` holds all the definitions, to merge with one's own. Dagster itself finds `repository`."""
    if name != "defs":
        raise AttributeError(name)
    return _definitions(None)
