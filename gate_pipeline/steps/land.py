"""Step 1, land: store a delivery's bytes unchanged, and number it, unless it is not new.

In mode replace a partition lands, by `land`. In modes append and merge each delivery does, by `land_delivery`.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.common.retry import retry_if_interrupted
from gate_pipeline.common.text import plural
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of, why_partition_is_needed
from gate_pipeline.contract.partitions import partition_option, partitioning_of
from gate_pipeline.contract.units import delivery_unit, shown_name
from gate_pipeline.errors import MissingDelivery, Unavailable, UsageError, translate_os_errors
from gate_pipeline.files import cache, durable
from gate_pipeline.files.digests import digest
from gate_pipeline.records.events import Decided, Landed, Received
from gate_pipeline.records.upkeep_events import Removed
from gate_pipeline.sources import offers, paths
from gate_pipeline.sources.deliveries import Offer
from gate_pipeline.sources.registry import source_of, source_type
from gate_pipeline.sources.source import Cursor, Fetched
from gate_pipeline.store import landings, raw
from gate_pipeline.store.active_contract import activate, enforced_contract
from gate_pipeline.store.amendments import amendments_for, expired_amendments
from gate_pipeline.store.landings import Landing, Match, Origin
from gate_pipeline.store.store import Store
from gate_pipeline.store.taken_out import find_taken_out


@dataclass(frozen=True)
class Request:
    """What to land, and how deliberately."""

    contract: Contract
    partition: str
    correction: bool
    #: Whether someone asked for this partition, rather than a schedule, the sensor or a range coming to it.
    named: bool = False
    #: If `partition` is a delivery's unit: the partition that it comes for, if any.
    given: str | None = None


@translate_os_errors()
def land(store: Store, request: Request, data: paths.Data = None) -> Landing:
    """Land `data`, or with None what the contract's source has, and return the partition's latest landing."""
    if mode_of(request.contract).by_delivery:
        raise UsageError(f"{request.contract.name} is in mode {request.contract.delivery.mode}: it lands by delivery.")
    # A frame or an iterator may give its rows only once, and would then land as empty.
    repeatable = data is None or isinstance(data, str | os.PathLike | list | tuple)
    step = retry_if_interrupted(_land) if repeatable else _land
    return step(store, request, data)


def _land(store: Store, request: Request, data: paths.Data) -> Landing:
    contract, partition = request.contract, request.partition
    activate(store, contract)
    # One run at a time looks and lands, or what a slow one saw earlier could get the later number.
    with store.ledger.lock(f"{contract.dataset}@{partition}"), durable.scratch(store.raw(contract.dataset)) as scratch:
        source = source_of(store, contract)
        if data is not None:
            named = partitioning_of(contract).find(partition)
            given = Fetched(paths.delivery_from_data(contract, data, named, scratch))
            landing = _land_if_new(store, request, given, "file")
        elif fetched := source.fetch(partition, scratch):
            landing = _land_if_new(store, request, fetched, "source")
            source.record_cursor(partition, fetched.cursor)
        else:
            landing = _latest_landing(store, request)
        return _repeat_as_correction(store, landing) if request.correction and request.named else landing


@translate_os_errors()
@retry_if_interrupted
def land_delivery(store: Store, contract: Contract, offer: Offer, correction: bool, named: bool) -> Landing:
    """Land one delivery of a dataset in mode append or merge, and return its latest landing."""
    if offer.problem:
        raise offer.problem
    activate(store, contract)
    # Deliveries share a few locks, since each lock leaves a file or a row behind.
    with store.ledger.lock(f"{contract.dataset}@{digest(offer.name)[:2]}.deliveries"):
        latest = store.ledger.last(contract.dataset, Landed, partition=offer.unit)
        request = Request(contract, offer.unit, correction, named, _given_partition(contract, offer, latest))
        if offer.files is None:
            cause = MissingDelivery(f"neither the source nor the store has the delivery {shown_name(offer.name)}")
            source_of(store, contract).require_retained_landing(offer.unit, cause)
            landing = _latest_landing(store, request)
        else:
            landing = _land_if_new(store, request, Fetched(offer.files), offer.origin)
        return _repeat_as_correction(store, landing) if correction and named else landing


def _land_if_new(store: Store, request: Request, fetched: Fetched, origin: Origin) -> Landing:
    started = time.perf_counter()
    contract, delivery = request.contract, fetched.delivery
    with cache.keep_downloads([file.path for file in delivery.all_files]):
        with raw.report_vanished_files(delivery):
            match = landings.match_delivery(store, contract, request.partition, delivery, origin)
        if match and match.lost and not _takes_fewer_files(store, request, match.landed):
            note = (
                f"the source has only lost {plural(match.lost, 'file')} since landing {match.landed.landing}, which is "
                "no delivery; to serve the rest alone, add --correction"
            )
            return replace(_latest_landing(store, request), note=note)
        if match and _is_repeat(store, request, match, origin) and not _lacks_files(store, contract, match.landed):
            return _latest_landing(store, request)
        with raw.store_raw(store, contract, delivery) as received:
            return record_landing(store, request, received, origin, time.perf_counter() - started, fetched.cursor)


def record_landing(
    store: Store, request: Request, received: Received, origin: Origin, seconds: float, cursor: Cursor
) -> Landing:
    """Record stored bytes as the partition's next landing, unless they are not new there."""
    contract, partition, ledger = request.contract, request.partition, store.ledger
    with ledger.transaction():
        latest = ledger.last(contract.dataset, Landed, partition=partition)
        landed = Landed(
            partition=partition,
            landing=latest.landing + 1 if latest else 1,
            origin=origin,
            correction=request.correction,
            given=request.given,
            amendments=amendments_for(store, contract.dataset, partition, received.files),
            **dict(received),
            **vars(cursor),
        )
        known = landings.comparable(store, contract.dataset, partition, origin)
        match = landings.match_contents(known, [(file.name, file.sha256) for file in landed.delivered], origin)
        if latest and expired_amendments(store, contract.dataset, latest.amendments):
            match = None
        if latest and match and _is_repeat(store, request, match, origin):
            return Landing(contract, latest, seconds if latest == match.landed else None)
        return Landing(contract, ledger.append(contract.dataset, landed), seconds, _lost_files_note(latest, landed))


def _is_repeat(store: Store, request: Request, match: Match, origin: Origin) -> bool:
    """Whether it has all the files of the match. Handed over for another partition than before, even those are new."""
    is_placed_by_hand = origin == "file" and request.given is not None
    is_moved = is_placed_by_hand and _latest_landing(store, request).event.given != request.given
    return not (match.lost or is_moved)


def _lost_files_note(before: Landed | None, landed: Landed) -> str | None:
    """A note of files that left a source while others stayed and came. They may have been replaced, or have expired."""
    if before is None or not before.origin == landed.origin == "source" or landed.correction:
        return None
    names = {file.name for file in landed.files}
    digests = landings.digests_of(landed)
    lost = [file.name for file in before.files if file.name not in names and file.sha256 not in digests]
    if not lost or len(lost) == len(before.files):
        return None
    more = f" and {plural(len(lost) - 1, 'other file')}" if len(lost) > 1 else ""
    return f"this delivery lacks {mask_personal(lost[0])}{more} of landing {before.landing}"


def _latest_landing(store: Store, request: Request) -> Landing:
    latest = store.ledger.last(request.contract.dataset, Landed, partition=request.partition)
    assert latest
    return Landing(request.contract, latest)


def _takes_fewer_files(store: Store, request: Request, whole: Landed) -> bool:
    """Files expire at a source, so losing some is a delivery only if someone says so, or removed a refused one."""
    last = store.ledger.last(request.contract.dataset, Decided, partition=request.partition)
    refused = last is not None and last.outcome == "blocked" and last.landing == whole.landing
    return request.correction or (request.named and refused)


def _repeat_as_correction(store: Store, landing: Landing) -> Landing:
    """Number the landing again if only that keeps it from being published. What was rolled back stays barred."""
    dataset, landed = landing.contract.dataset, landing.event
    with store.ledger.transaction():
        pointer = store.ledger.pointer(dataset, landed.partition)
        is_latest = landed == store.ledger.last(dataset, Landed, partition=landed.partition)
        if not (pointer and is_latest) or (pointer.generation and pointer.landing == landed.landing):
            return landing
        taken_out = find_taken_out(store, dataset, landed, correcting=True)
        if (taken_out and taken_out.exact) or not (taken_out or landed.landing <= pointer.barred):
            return landing
        amendments = amendments_for(store, dataset, landed.partition, landed.files)
        delivered = {"at": store.now(), "delivered_at": None, "amends": None, "amendments": amendments}
        again = landed.model_copy(update={"landing": landed.landing + 1, "correction": True, **delivered})
        return Landing(landing.contract, store.ledger.append(dataset, again))


def _lacks_files(store: Store, contract: Contract, known: Landed) -> bool:
    """Whether files of the landing are gone. A stale source must not bring back, run after run, what retention took."""
    dataset = contract.dataset
    missing = raw.missing_digests(store, dataset, known)
    if missing and known != store.ledger.last(dataset, Landed, partition=known.partition):
        for removal in store.ledger.find(dataset, Removed):
            missing -= set(removal.raw)
    return bool(missing)


def _given_partition(contract: Contract, offer: Offer, latest: Landed | None) -> str | None:
    """The partition that a delivery comes for. A correction that names none is for the same as before."""
    before = latest.given if latest else None
    if before and offer.partition not in (None, before) and offer.origin == "file" and not offer.named:
        raise UsageError(
            f"A delivery named {shown_name(offer.name)} came for {before}, and this one would replace it. "
            "Give it a name of its own with --delivery; or, to replace it, give that name."
        )
    given = offer.partition or before
    if given is None and offer.files and (why := why_partition_is_needed(contract)):
        example = partition_option(partitioning_of(contract).first.key)
        raise UsageError(f"{contract.name} needs the delivery's partition, since {why}. Say which, like{example}.")
    return given


@contextmanager
def offered(
    store: Store, contract: Contract, partition: str | None, data: paths.Data, name: str | None
) -> Iterator[list[Offer]]:
    """The deliveries that are given, named or pending, or else the last one. With none, raises `MissingDelivery`."""
    with ExitStack() as stack:
        with translate_os_errors():
            activate(store, contract)
            if data is not None:
                scratch = stack.enter_context(durable.scratch(store.raw(contract.dataset)))
                chosen = offers.given(store, contract, data, partition, name, scratch)
            elif name is not None:
                chosen = offers.named(store, contract, [name])
            else:
                chosen = stack.enter_context(pending_after_pull(store, contract, [partition] if partition else None))
                chosen = chosen or list(filter(None, [offers.latest(store, contract, partition)]))
        if not chosen:
            raise MissingDelivery(offers.why_none(store, contract, partition))
        yield chosen


@contextmanager
def pending_after_pull(store: Store, contract: Contract, partitions: Sequence[str] | None) -> Iterator[list[Offer]]:
    """Pull, and give what awaits a verdict. An outage is raised after the block, so that what has landed is judged."""
    try:
        pull(store, contract)
    except Unavailable:
        if landed := offers.pending(store, contract, partitions):
            yield landed
        raise
    yield offers.pending(store, contract, partitions)


@translate_os_errors()
@retry_if_interrupted
def pull(store: Store, contract: Contract) -> list[Offer]:
    """Land what is new at a source that makes its deliveries on request. They then await their verdicts like any."""
    if not source_type(contract).is_pulled:
        return []
    activate(store, contract)
    ledger, dataset = store.ledger, contract.dataset
    landed = []
    with ledger.lock(f"{dataset}@source"), durable.scratch(store.raw(dataset)) as scratch:
        # A feed's progress cannot be taken back, so an edit that awaits approval must not steer it.
        source = source_of(store, enforced_contract(store, contract))
        for name, fetched in source.pull(scratch):
            _land_if_new(store, Request(contract, delivery_unit(name), False), fetched, "source")
            landed.append(Offer(name))
    return landed


@translate_os_errors()
def finish_run(store: Store, contract: Contract) -> None:
    """Let a source that is pulled act on the run's verdicts, as a topic does by sending its dead letters."""
    if source_type(contract).is_pulled:
        source_of(store, enforced_contract(store, contract)).finish_run()
