"""Which targets a dataset has."""

from gate_pipeline.serving.delta.target import DeltaTarget
from gate_pipeline.serving.target import Target
from gate_pipeline.store.store import Store


def targets_of(store: Store, dataset: str) -> list[Target]:
    return [DeltaTarget(store, dataset)]
