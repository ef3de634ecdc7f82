"""What clean-up takes out of a dataset's key indexes."""

from collections.abc import Iterator
from functools import cached_property

from gate_pipeline.audit.served_keys import index_name
from gate_pipeline.contract import checks
from gate_pipeline.contract.rules import references_to, rules_of
from gate_pipeline.files import folders
from gate_pipeline.files.listing import list_entries
from gate_pipeline.files.locations import Location
from gate_pipeline.records.manifest import layout_of
from gate_pipeline.store.key_index import index
from gate_pipeline.store.key_index.binding import slice_ids
from gate_pipeline.store.key_index.segments import SUFFIX
from gate_pipeline.store.served_state import ServedState
from gate_pipeline.store.store import Store


class IndexCleanup:
    def __init__(self, store: Store, dataset: str) -> None:
        self._store = store
        self._dataset = dataset
        self._folders = list(list_entries(store.key_index(dataset)))

    def outdated(self) -> list[Location]:
        """The segments that know keys of rows which are no longer served. `salvage` each before deleting it."""
        return [file for folder in self._folders for file in index.outdated_segments(folder, self._served)]

    def salvage(self, path: Location) -> None:
        if path.name.endswith(SUFFIX):
            index.salvage(path, self._served)

    def unused(self) -> Iterator[Location]:
        """Indexes that no active rule would read on this host, and files whose writer may have died."""
        wanted = self._wanted() if self._folders else set()
        for folder in self._folders:
            if folder.name in wanted:
                yield from folders.scratch_entries(folder, recursive=False)
            else:
                yield folder

    @cached_property
    def _served(self) -> set[bytes]:
        dataset = self._dataset
        contract = self._store.ledger.released_contract(dataset)
        slices = ServedState(self._store, contract).slices(dataset) if contract else []
        return set(filter(None, slice_ids(self._store, dataset, slices)))

    def _wanted(self) -> set[str]:
        ledger, dataset = self._store.ledger, self._dataset
        active = {name: found for name in ledger.datasets() if (found := ledger.active_contract(name))}
        if dataset not in active:
            return set()
        own = (rule.check for rule in rules_of(active[dataset]))
        keys = [check.columns for check in own if isinstance(check, checks.Unique)]
        keys += [check.to for contract in active.values() for check in references_to(contract, dataset)]
        types = dict(layout_of(active[dataset]))
        return {index_name(tuple((name, types.get(name, "")) for name in key)) for key in keys}
