"""What ties an index to the ledger: a slice's id there stands for the very bytes that were audited."""

import hashlib
from collections.abc import Iterator, Sequence

from gate_pipeline.audit.context import Hashes, KeyHasher
from gate_pipeline.engines.relations import Slice
from gate_pipeline.errors import GateError
from gate_pipeline.files import cache
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.files.locations import Location, is_within, relative
from gate_pipeline.records.events import Built
from gate_pipeline.records.manifest import data_file
from gate_pipeline.store.compactions import recorded_digests
from gate_pipeline.store.key_index import index
from gate_pipeline.store.key_index.segments import ID_BYTES
from gate_pipeline.store.released_files import ReleasedFiles
from gate_pipeline.store.store import Store


def slice_ids(store: Store, dataset: str, slices: Sequence[Slice]) -> list[bytes | None]:
    """An id for each slice, or None if it is no part of a stored generation.

    It is made from the chain hash of the generation's `built` event, which covers the digests of its files.
    """
    built = store.ledger.hashes(dataset, Built)
    folder = store.generations(dataset)

    def slice_id(slice_: Slice) -> bytes | None:
        files = _generations_and_names(slice_.files, folder)
        if not files or any(generation not in built for generation, _ in files):
            return None
        named = "\n".join(f"{built[generation]}/{generation}/{name}" for generation, name in files)
        return hashlib.sha256(named.encode()).digest()[:ID_BYTES]

    return list(map(slice_id, slices))


def _generations_and_names(files: Sequence[Location], folder: Location) -> list[tuple[str, str]]:
    """Nothing, unless all the files lie in the folder of generations."""
    if isinstance(files, ReleasedFiles):
        return [(files.generation, data_file(number)) for number in files.numbers]
    if not all(is_within(file, folder) for file in files):
        return []
    return [relative(file, folder).partition("/")[::2] for file in files]


def narrow(
    store: Store, dataset: str, name: str, slices: Sequence[Slice], hashes: Hashes, hasher: KeyHasher
) -> list[Slice]:
    """The slices that the index of that name does not prove to lack all the sorted hashes."""

    def hash_verified(new: Sequence[Slice]) -> Iterator[tuple[Hashes, Hashes]]:
        # What is learnt from a damaged file would outlast its repair.
        for slice_ in new:
            for file in slice_.files:
                _require_audited(store, dataset, file)
        return hasher(new)

    ids = slice_ids(store, dataset, slices)
    indexed = {slice_id: slice_ for slice_id, slice_ in zip(ids, slices, strict=True) if slice_id}
    found = index.search(store.key_index(dataset) / name, indexed, hashes, hash_verified)
    return [slice_ for slice_id, slice_ in zip(ids, slices, strict=True) if slice_id is None or slice_id in found]


def _require_audited(store: Store, dataset: str, file: Location) -> None:
    generation, _, name = relative(file, store.generations(dataset)).partition("/")
    sha256 = digest_if_exists(cache.local_copy(file))
    if sha256 is None:
        raise index.IncompleteScan
    if sha256 != recorded_digests(store, dataset, generation)[name]:
        raise GateError(f"{file} has changed since it was audited, so it was not read. Run: gate repair {dataset}")
