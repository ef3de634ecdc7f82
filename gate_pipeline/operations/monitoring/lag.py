"""How far behind its topic each dataset is, as the broker says now."""

from collections.abc import Iterable
from concurrent.futures import Future, wait
from functools import partial

from pydantic import Field

from gate_pipeline.common.model import Model
from gate_pipeline.common.parallel import start_daemon
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.sources.kafka.batches import owing_dead_letters
from gate_pipeline.sources.kafka.source import TopicSource
from gate_pipeline.store.active_contract import enforced_contract
from gate_pipeline.store.store import Store

# Requests have shorter limits of their own, but looking up a host's name has none.
_WAIT_SECONDS = 10


class LagStatus(Model):
    topic: str
    #: How many offsets have not been landed. None if the broker could not say, and `problem` then says why.
    offsets: int | None = None
    by_partition: dict[int, int] = Field(default_factory=dict)
    #: Whether the next batch will fail `source.gap`.
    gap: bool | None = None
    #: How many served batches have dead letters that are not known to be sent.
    unsent_batches: int = 0
    problem: str | None = None


def lag_statuses(store: Store, contracts: Iterable[Contract]) -> dict[str, LagStatus]:
    """By dataset, for those that read a topic. All are asked at once, so that an outage is waited for only once."""
    asked: dict[str, tuple[Contract, Future[LagStatus]]] = {}
    for contract in contracts:
        if contract.source.topic and (read := enforced_contract(store, contract)).source.topic:
            asked[contract.dataset] = read, start_daemon(partial(_lag_status, store, read))
    wait([answer for _, answer in asked.values()], _WAIT_SECONDS)
    return {
        dataset: answer.result()
        if answer.done()
        else _unknown(store, contract, f"The connection {contract.source.connection} has not answered in time.")
        for dataset, (contract, answer) in asked.items()
    }


def _lag_status(store: Store, contract: Contract) -> LagStatus:
    try:
        with translate_os_errors():
            backlog = TopicSource(store, contract).backlog()
    except GateError as error:
        return _unknown(store, contract, str(error))
    return LagStatus(
        topic=contract.source.topic or "",
        offsets=sum(backlog.unread.values()),
        by_partition=backlog.unread,
        gap=backlog.has_loss,
        unsent_batches=len(owing_dead_letters(store, contract)),
    )


def _unknown(store: Store, contract: Contract, problem: str) -> LagStatus:
    unsent = len(owing_dead_letters(store, contract))
    return LagStatus(topic=contract.source.topic or "", unsent_batches=unsent, problem=problem)
