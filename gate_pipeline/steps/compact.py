"""The steps of a compaction: choose small served files that can be one, join them into a generation, release it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from gate_pipeline.builder.parquet_options import LARGE_WRITER
from gate_pipeline.contract.partitions import sorted_keys
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.files import durable, folders
from gate_pipeline.files.digests import digest
from gate_pipeline.records.events import Pointer
from gate_pipeline.records.manifest import Layout, data_file
from gate_pipeline.records.upkeep_events import Compacted
from gate_pipeline.serving.sync import require_not_ahead, sync
from gate_pipeline.serving.tables import Table
from gate_pipeline.steps.publish import append_release
from gate_pipeline.store import compactions
from gate_pipeline.store.file_jobs import run_file_jobs
from gate_pipeline.store.store import Store

#: A file of this size is left alone.
SMALL_BYTES = 32 << 20
#: A joined file is made of at most this much, and this many deliveries.
MAX_BYTES = 128 << 20
MAX_MEMBERS = 1000


@dataclass(frozen=True)
class Group:
    """What some deliveries have in one partition, and how many files of what size readers get that in."""

    partition: str
    pointers: tuple[Pointer, ...]
    files: int
    bytes: int


def plan(store: Store, dataset: str, release: int) -> list[Group]:
    """The groups of files that should each become one. A small file that was joined before may be joined again."""
    served = sorted(store.ledger.served(dataset, release), key=lambda pointer: (pointer.release, pointer.unit))
    by_generation = {pointer.generation: pointer for pointer in served}
    pieces: defaultdict[str, defaultdict[Layout, list[Group]]] = defaultdict(lambda: defaultdict(list))
    joined: set[tuple[str, str | None]] = set()
    for compaction in reversed(compactions.standing(store, dataset, release, served)):
        members = tuple(by_generation[generation] for generation in compaction.members)
        pieces[compaction.within][members[0].layout].append(Group(compaction.within, members, 1, compaction.bytes))
        joined.update((compaction.within, generation) for generation in compaction.members)
    for pointer in served:
        for share in pointer.placed:
            if share.files and (share.partition, pointer.generation) not in joined:
                size = sum(_size(store, dataset, pointer, number) for number in share.files)
                pieces[share.partition][pointer.layout].append(
                    Group(share.partition, (pointer,), len(share.files), size)
                )
    groups = (group for key in sorted_keys(pieces) for alike in pieces[key].values() for group in _pack(alike))
    return [group for group in groups if group.files > 1]


def _size(store: Store, dataset: str, pointer: Pointer, number: int) -> int:
    file = store.generations(dataset) / f"{pointer.generation}/{data_file(number)}"
    try:
        return file.stat().st_size
    except FileNotFoundError:
        raise GateError(f"{file} is missing, so it was not compacted. Run: gate repair {dataset}") from None


def _pack(pieces: Sequence[Group]) -> Iterator[Group]:
    held = Group(pieces[0].partition, (), 0, 0)
    for piece in pieces:
        if piece.bytes >= SMALL_BYTES:
            continue
        if held.bytes + piece.bytes > MAX_BYTES or len(held.pointers) + len(piece.pointers) > MAX_MEMBERS:
            yield held
            held = piece
        else:
            pointers = held.pointers + piece.pointers
            held = Group(held.partition, pointers, held.files + piece.files, held.bytes + piece.bytes)
    yield held


def build_compaction(store: Store, tables: Sequence[Table], group: Group, release: int) -> Compacted:
    """Store the group's rows as one file for each table. `release` is the one that was planned on."""
    contract = tables[-1].contract
    dataset = contract.dataset
    sources = {}
    for table in tables:
        copies = [copy for pointer in group.pointers for copy in table.copies(pointer)]
        if paths := tuple(copy.source for copy in copies if copy.partition == group.partition):
            sources[table.joined_file] = paths
    name = digest([dataset, "compacted", release, sources])[:16]
    audited = sum(share.rows for each in group.pointers for share in each.placed if share.partition == group.partition)
    with durable.scratch(store.generations(dataset)) as temporary:
        rows = compactions.write_joined(store, dataset, sources, temporary, LARGE_WRITER)[data_file(0)]
        if rows != audited:
            raise GateError(f"The joined file has {rows:,} rows, but {audited:,} were audited, so it was not served.")
        compaction = Compacted(
            at=store.now(),
            generation=name,
            release=release,
            within=group.partition,
            members={pointer.generation or "": pointer.release for pointer in group.pointers},
            sources=sources,
            digests={file: folders.seal(temporary / file) for file in sources},
            rows=rows,
            bytes=(temporary / data_file(0)).stat().st_size,
            writer=LARGE_WRITER,
        )
        with store.ledger.lock(dataset):
            # Another run may have released this very one, or an erasure may have taken some of its rows.
            if store.ledger.release(dataset) == release or compactions.still_wanted(store, dataset, [compaction]):
                run = partial(run_file_jobs, store, contract, read=[temporary])
                folders.install(temporary, store.generations(dataset) / name, compaction.digests, run)
    return compaction


@translate_os_errors()
def publish_compactions(store: Store, dataset: str, proven: Sequence[Compacted]) -> list[Compacted]:
    """Release joined files in one commit, and return those that were. No row changes, so there is nothing to audit.

    One is left out if a delivery in it has moved since it was joined, or another run has joined it meanwhile.
    """
    ledger, folder = store.ledger, store.generations(dataset)
    with ledger.lock(dataset):
        require_not_ahead(store, dataset)
        stored = [each for each in proven if folders.is_installed(folder / each.generation, each.digests)]
        with ledger.transaction():
            now, number = store.now(), ledger.release(dataset) + 1
            wanted = compactions.still_wanted(store, dataset, stored)
            released = [
                ledger.append(dataset, each.model_copy(update={"release": number, "at": now})) for each in wanted
            ]
            if released:
                append_release(store, dataset, now, ())
    sync(store, dataset)
    return released
