"""Bring datasets' targets up to the ledger's last release. It is safe to run at any time, and again."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from time import monotonic

from gate_pipeline.common.backlog import Backlog, raise_behind_last, tolerate_behind
from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.errors import Interrupted
from gate_pipeline.serving.delta.target import DeltaTarget
from gate_pipeline.serving.external import ExternalTarget
from gate_pipeline.serving.registry import external_targets, group_files
from gate_pipeline.store import groups
from gate_pipeline.store.store import Store


@retry_if_interrupted
def sync(store: Store, dataset: str) -> None:
    """Serve the Delta tables, and then every other target. One that fails stops no other: see `common.backlog`.

    A release group is synced as a whole, and its tables on one PostgreSQL connection switch in one transaction.
    """
    datasets = sorted(groups.synced_with(store, dataset))
    with raise_behind_last() as backlog, groups.lock_all(store, datasets):
        with ExitStack() as tables:
            for name in datasets:
                tables.enter_context(DeltaTarget(store, name).catching_up())
            for files in group_files(store, dataset):
                files.catch_up()
        for targets in _by_server(target for name in datasets for target in external_targets(store, name)):
            _catch_up(targets, backlog)


def sync_target(store: Store, dataset: str, label: str) -> None:
    """Sync the dataset, and raise `TargetBehind` only if this target of it is left behind."""
    with tolerate_behind() as backlog:
        sync(store, dataset)
    if error := backlog.causes.get((dataset, label)):
        Backlog({(dataset, label): error}).raise_if_any()


def _by_server(targets: Iterable[ExternalTarget]) -> list[list[ExternalTarget]]:
    servers = defaultdict(list)
    for target in targets:
        servers[target.settings.kind, target.settings.server].append(target)
    return list(servers.values())


def _catch_up(targets: list[ExternalTarget], backlog: Backlog) -> None:
    if any(backlog.is_resting(target.dataset, target.label) for target in targets):
        return
    began = monotonic()
    failed = dict(targets[0].catch_up_together(targets))
    for target in targets:
        error = failed.get(target)
        if isinstance(error, Interrupted):
            raise error  # It is the ledger that failed, and the lock is lost.
        if error:
            backlog.add(target.dataset, target.label, error, monotonic() - began)
        else:
            backlog.causes.pop((target.dataset, target.label), None)


def is_synced(store: Store, dataset: str, release: int) -> bool:
    """Whether the Delta table serves that release, and its group's files are up to date."""
    return all(target.shows(release) for target in (DeltaTarget(store, dataset), *group_files(store, dataset)))


def require_not_ahead(store: Store, dataset: str) -> None:
    """Only Delta is asked: no other target may hold up a release, and each tells for itself whose release it has."""
    DeltaTarget(store, dataset).require_not_ahead()
