"""The tables that a dataset serves: its own, and one for each audience."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa

from gate_pipeline.audit.exposure import classified_in_table
from gate_pipeline.contract.audiences import audience_contract, audience_fingerprint, table_name
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.units import is_delivery
from gate_pipeline.engines.relations import Slice
from gate_pipeline.files.locations import Location
from gate_pipeline.records.events import Pointer
from gate_pipeline.records.manifest import Layout, audience_file, data_file, layout_of
from gate_pipeline.records.upkeep_events import Compacted
from gate_pipeline.serving.paths import compacted_path, served_path
from gate_pipeline.store.served_state import ServedState
from gate_pipeline.store.store import Store


@dataclass(frozen=True)
class Copy:
    """A file of a generation, as a table serves it."""

    #: Its path in the table.
    path: str
    partition: str
    generation: str
    #: Its path in the generation.
    name: str
    layout: Layout

    @property
    def source(self) -> str:
        """The path of its original below the folder of generations."""
        return f"{self.generation}/{self.name}"


@dataclass(frozen=True)
class Table:
    folder: Location
    #: The contract that gives its columns.
    contract: Contract
    #: The dataset's columns that are classified, or may be made of one that is.
    classified: frozenset[str]
    audience: str | None = None
    #: The audience's fingerprint. Its files lie in a folder of this name, so that looser ones are easy to remove.
    fingerprint: str | None = None

    @property
    def schema(self) -> pa.Schema:
        schema = self.contract.arrow_schema
        return schema.append(pa.field(PARTITION_KEY, pa.string())) if self.contract.partition else schema

    @property
    def partition_columns(self) -> list[str]:
        return [PARTITION_KEY] if self.contract.partition else []

    @property
    def described(self) -> dict[str, str]:
        """The columns that may have statistics, each with what those depend on: its type, and the audience."""
        shown = (column for column in layout_of(self.contract) if column[0] not in self.classified)
        return {name: f"{kind} {self.fingerprint or ''}".strip() for name, kind in shown}

    def copies(self, pointer: Pointer) -> list[Copy]:
        """The files that a pointer serves in this table."""
        generation = pointer.generation or ""
        if self.audience is None:
            return [
                Copy(
                    served_path(pointer, share.partition, n), share.partition, generation, data_file(n), pointer.layout
                )
                for share in pointer.placed
                for n in share.files
            ]
        # Rows that were built for another definition of the audience are never served to it.
        if (self.audience, self.fingerprint) not in {(each.name, each.fingerprint) for each in pointer.audiences}:
            return []
        if is_delivery(pointer.partition):
            numbers: dict[str, int | None] = {
                share.partition: share.files[0] for share in pointer.placed if share.files
            }
        else:
            numbers = {pointer.partition: None}
        return [
            Copy(
                f"{self.fingerprint}/{served_path(pointer, partition, number or 0)}",
                partition,
                generation,
                audience_file(self.audience, number),
                layout_of(self.contract),
            )
            for partition, number in numbers.items()
        ]

    @property
    def joined_file(self) -> str:
        """The name of its file in a compaction."""
        return data_file(0) if self.audience is None else audience_file(self.audience)

    def joined_path(self, compaction: Compacted) -> str:
        """Where it serves that file."""
        path = compacted_path(compaction)
        return f"{self.fingerprint}/{path}" if self.fingerprint else path


def slices_of(copies: Iterable[Copy], locate: Callable[[Copy], Location]) -> list[Slice]:
    """The files as the slices of a query, which needs no row counts."""
    return [Slice(copy.partition, (locate(copy),), copy.layout, 0) for copy in copies]


def tables_of(store: Store, contract: Contract) -> list[Table]:
    """The served tables. The dataset's own comes last: when its view shows a release, every table does."""
    classified = frozenset(classified_in_table(ServedState(store, contract), contract))
    audiences = [
        Table(
            store.serving / table_name(contract, name),
            audience_contract(contract, name),
            classified,
            name,
            audience_fingerprint(contract, name),
        )
        for name in contract.audiences
    ]
    return [*audiences, Table(store.serving / contract.dataset, contract, classified)]
