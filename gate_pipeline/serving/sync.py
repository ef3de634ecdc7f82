"""Bring a dataset's targets up to the ledger's last release. It is safe to run at any time, and again."""

from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.serving.registry import targets_of
from gate_pipeline.store.store import Store


@retry_if_interrupted
def sync(store: Store, dataset: str) -> None:
    with store.ledger.lock(dataset):
        for target in targets_of(store, dataset):
            target.catch_up()


def is_synced(store: Store, dataset: str, release: int) -> bool:
    return all(target.shows(release) for target in targets_of(store, dataset))


def require_not_ahead(store: Store, dataset: str) -> None:
    for target in targets_of(store, dataset):
        target.require_not_ahead()
