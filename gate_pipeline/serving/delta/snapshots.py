"""One release of a served table, to be read by partition."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow.dataset as ds

from gate_pipeline.common.backlog import tolerate_behind
from gate_pipeline.common.text import plural
from gate_pipeline.contract.audiences import table_name
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.partitions import partitioning_of, sorted_keys
from gate_pipeline.errors import UsageError, did_you_mean, translate_os_errors
from gate_pipeline.serving.delta.log import ServedTable
from gate_pipeline.serving.sync import is_synced, sync
from gate_pipeline.serving.tables import tables_of
from gate_pipeline.store.gaps import by_partition
from gate_pipeline.store.store import Store

_MAX_NAMED = 5


@dataclass(frozen=True)
class Snapshot:
    store: Store
    #: The contract that the release was made under.
    contract: Contract
    release: int
    #: The partitions that it serves. One may have no rows, and so no file.
    partitions: frozenset[str]
    table: ServedTable

    def describe_gaps(self, partitions: Collection[str] | None) -> str:
        """Which of these partitions are not served, and why. For the whole table, the refused and withdrawn ones."""
        missing = sorted_keys(set(self._causes if partitions is None else partitions) - self.partitions)
        if not missing:
            return ""
        named = ", ".join(f"{key} ({self._cause(key)})" for key in missing[:_MAX_NAMED])
        rest = len(missing) - _MAX_NAMED
        more = f" and {plural(rest, 'other')}" if rest > 0 else ""
        return f"{self.contract.name} does not serve {named}{more}. See: gate status {self.contract.dataset}"

    def rows(self, partitions: Collection[str] | None) -> ds.Dataset:
        """The rows of these partitions, or of all. Its files are fixed, so a later release does not show in it."""
        if partitions is None and not self.partitions:
            raise _nothing_served(self.contract.dataset)
        whole = self.table.dataset()
        files: Sequence[ds.Fragment] = sorted(whole.get_fragments(), key=lambda file: file.path)
        if partitions is not None:
            wanted = set(partitions)
            files = [file for file in files if _partition_of(file) in wanted]
        return ds.FileSystemDataset(files, whole.schema, whole.format, whole.filesystem)

    @cached_property
    def _causes(self) -> dict[str, str]:
        return by_partition(self.store, self.contract)

    def _cause(self, partition: str) -> str:
        if partition in self._causes:
            return self._causes[partition]
        partitioning = partitioning_of(self.contract)
        for served in self.partitions:
            if partitioning.slot(served) == partitioning.slot(partition):
                return f"it serves only its latest, {served}"
        return "not published"


@translate_os_errors()
def open_snapshot(store: Store, dataset: str, audience: str | None = None) -> Snapshot:
    """The last release of a dataset's table, or of the table of one of its audiences."""
    ledger = store.ledger
    last = ledger.release(dataset)
    contract = ledger.released_contract(dataset, last)
    if contract is None:
        raise _nothing_served(dataset)
    if audience is not None and audience not in contract.audiences:
        raise UsageError(f"{dataset} serves no audience '{audience}'.{did_you_mean(audience, contract.audiences)}")
    # A range or a crash can leave the table behind the ledger, and its rows would pass for the new ones.
    if not is_synced(store, dataset, last):
        with tolerate_behind():  # Only the Delta table is read here.
            sync(store, dataset)
    table = ServedTable(store.serving / (dataset if audience is None else table_name(contract, audience)))
    release = table.release
    contract = ledger.released_contract(dataset, release) or contract
    pointers = ledger.served(dataset, release)
    if audience is not None:  # It gets no rows that were built for another definition of it.
        own = [each for each in tables_of(store, contract) if each.audience == audience]
        pointers = [pointer for pointer in pointers if any(each.copies(pointer) for each in own)]
    partitions = frozenset(key for pointer in pointers for key in pointer.partitions)
    return Snapshot(store, contract, release, partitions, table)


def _partition_of(file: ds.Fragment) -> str:
    return str(ds.get_partition_keys(file.partition_expression)[PARTITION_KEY])


def _nothing_served(dataset: str) -> UsageError:
    return UsageError(f"{dataset} serves nothing. See: gate status {dataset}")
