"""Which files a served table holds at a release. Committing, viewing, verifying and cleaning up all ask here."""

from functools import cache, partial

from gate_pipeline.files.locations import Location
from gate_pipeline.serving.tables import Copy, Table
from gate_pipeline.store import compactions
from gate_pipeline.store.store import Store


def table_contents(store: Store, dataset: str, table: Table, release: int) -> list[Copy]:
    """The table's files: those that are joined, and then the others by unit in ascending order."""
    served = store.ledger.served(dataset, release)
    copies = {copy.source: copy for pointer in reversed(served) for copy in table.copies(pointer)}
    joined = []
    for compaction in reversed(compactions.standing(store, dataset, release, served)):
        sources = compaction.sources.get(table.joined_file, ())
        if sources and all(source in copies for source in sources):
            path, layout = table.joined_path(compaction), copies[sources[0]].layout
            joined.append(Copy(path, compaction.within, compaction.generation, table.joined_file, layout))
            for source in sources:
                del copies[source]
    return [*joined, *copies.values()]


class Originals:
    """The audited files of which a dataset's targets serve copies."""

    def __init__(self, store: Store, dataset: str) -> None:
        self._folder = store.generations(dataset)
        self._digests = cache(partial(compactions.recorded_digests, store, dataset))

    def file(self, copy: Copy) -> Location:
        return self._folder / copy.source

    def digest(self, copy: Copy) -> str:
        """The SHA-256 that the ledger has for the file, or nothing, which no file matches."""
        return self._digests(copy.generation).get(copy.name, "")
