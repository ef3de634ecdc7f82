"""Everything that an evaluator may look at."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gate_pipeline.audit.merged import MergedTable
from gate_pipeline.audit.predicates import is_delete
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import Partition, Partitioning, partitioning_of
from gate_pipeline.contract.quoting import quoted
from gate_pipeline.contract.rules import APPROVAL_RULE_ID, MESSAGE_RULE_ID, placing_columns
from gate_pipeline.contract.sql import Sql
from gate_pipeline.contract.types import Value
from gate_pipeline.engines import relations
from gate_pipeline.engines.duckdb import DuckDB, Engine, EngineError
from gate_pipeline.engines.relations import PART, QUARANTINED, ROWS, Candidate, Screening, Slice, served_table
from gate_pipeline.files.locations import Location
from gate_pipeline.intake.batches import WHOLE_MESSAGE
from gate_pipeline.records.manifest import CONTROL_FILE, FileRead, Manifest, layout_of
from gate_pipeline.records.measurement import NoResult, errored, skipped, unevaluated

Hashes = NDArray[np.uint64]
#: For every row of some slices, in batches: the place of its slice among them, and the hash of its key.
KeyHasher = Callable[[Sequence[Slice]], Iterator[tuple[Hashes, Hashes]]]


class Served(Protocol):
    """The served data as of one moment, overlaid with the candidates that would be released together."""

    #: The folders that hold every file it may return.
    roots: Sequence[Location]

    def contract(self, dataset: str) -> Contract | None:
        """The contract of the dataset's release, or None if it has had none."""

    def described_by(self, dataset: str) -> Contract | None:
        """The same contract, for its classifications alone: a later release does not outdate the audit."""

    def active_contract(self, dataset: str) -> Contract | None:
        """The dataset's active contract, which may classify more than the released one."""

    def history(self, dataset: str) -> Sequence[Contract]:
        """The contracts that may have shaped a served file of the dataset."""

    def slices(self, dataset: str) -> list[Slice]: ...

    def narrow(self, dataset: str, index: str, slices: list[Slice], hashes: Hashes, hasher: KeyHasher) -> list[Slice]:
        """Leave out the slices in which, by the key index of that name, no key has one of the sorted hashes."""

    def gaps(self, dataset: str) -> Mapping[str, str]:
        """The dataset's partitions that are "refused" or "withdrawn", by key."""

    def replaced(self, unit: str) -> Slice | None:
        """The rows that publishing this partition or delivery would take out of service."""

    def repeat_of(self, unit: str) -> str | None:
        """In words, what has brought the bytes of the delivery that is being audited already, if anything has."""

    def earlier(self, partition: str, count: int) -> list[Slice]:
        """The baseline's candidates, newest first: earlier partitions, or earlier releases if there are none."""

    def dependents(self) -> list[Contract]:
        """The served datasets whose rules read this one."""


def sql_parameters(partition: Partition | None, now: datetime | None) -> dict[str, Value | None]:
    values: dict[str, Value | None] = {"now": now}
    if partition and partition.spans:
        return values
    if partition:
        values["partition"] = partition.key
    if partition and partition.period:
        values |= {"start": partition.period.start, "end": partition.period.end}
    if partition and partition.by:
        values[partition.by] = partition.value
    return values


NEEDS_STORE = "needs the served data, which only `gate run` has"
NEEDS_PARTITION = "needs to know the partition; give --partition"


@dataclass
class AuditContext:
    contract: Contract
    candidate: Candidate
    engine: Engine
    now: datetime
    landed_at: datetime | None = None
    #: None under `gate check`.
    served: Served | None = None
    #: By rule id, the id and the condition of each waiver that is narrowed to some rows.
    narrowed: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: Whether the candidate is an earlier generation that someone wants back.
    rollback: bool = False
    #: The version of each engine that took part, besides those that the gate itself comes with.
    versions: dict[str, str] = field(default_factory=dict)
    #: In mode merge, the table that would be served.
    merged: MergedTable | None = None
    #: In mode append, a partition with the rows of all its deliveries, if that is judged instead of the candidate.
    whole: Slice | None = None
    #: For a served generation beside its group's new ones: the datasets whose rules alone are judged again.
    only_rules_on: Set[str] | None = None
    _defined: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.engine.define(ROWS, relations.landed_rows_sql(self.candidate, layout_of(self.contract)))

    @property
    def manifest(self) -> Manifest:
        return self.candidate.manifest

    @property
    def partitioning(self) -> Partitioning:
        return partitioning_of(self.contract)

    @cached_property
    def partition(self) -> Partition | None:
        if self.candidate.delivery is not None:
            return self.partitioning.of_delivery(self.candidate.partition, self.landed_at or self.now)
        return self.partitioning.find(self.candidate.partition)

    @cached_property
    def stored_types(self) -> dict[str, str]:
        """The SQL type of each column in the candidate's files."""
        return dict(self.manifest.layout)

    @cached_property
    def declared_types(self) -> dict[str, str]:
        return dict(layout_of(self.contract))

    @cached_property
    def screening(self) -> Screening:
        """What is known without reading the files: nothing, unless the screen saw exactly the accepted rows."""
        screening = self.candidate.screening
        if screening and screening.rows == self.manifest.rows.accepted and isinstance(self.engine, DuckDB):
            return screening
        return Screening(0, {}, frozenset())

    @property
    def compared(self) -> Slice:
        """The rows that are compared with earlier partitions. One delivery of many says nothing of its partition."""
        if self.whole is None and mode_of(self.contract).adds_rows:
            raise NoResult(skipped("it needs the whole partition, and is judged once that is due"))
        return self.whole or self.candidate.slice

    @property
    def empty_and_allowed(self) -> bool:
        rows = self.whole.rows if self.whole else self.manifest.rows.accepted
        return rows == 0 and self.contract.volume.min_rows == 0

    def store(self) -> Served:
        if self.served is None:
            raise NoResult(skipped(NEEDS_STORE))
        return self.served

    def others(self) -> list[Slice]:
        """The slices that would be served beside the candidate."""
        if not self.contract.accumulates:
            return []
        served = self.store().slices(self.contract.dataset)
        others = mode_of(self.contract).staying(served, [self.candidate.unit])
        wanted = self.declared_types
        # Served rows are rebuilt under a new type only once it is approved. Until then they cannot be compared.
        layouts = {slice_.layout for slice_ in others}
        if any(wanted.get(name, kind) != kind for layout in layouts for name, kind in layout):
            raise NoResult(unevaluated(APPROVAL_RULE_ID))
        return others

    def render(self, statement: Sql) -> str:
        """Contract SQL, ready to run: its parameters filled in and its tables defined."""
        text = self.fill(statement)
        for name in sorted(statement.tables):
            self.relation(name)
        return text

    def fill(self, statement: Sql) -> str:
        if self.partition is None and statement.needs_partition(self.contract.partitioned_by):
            raise NoResult(skipped(NEEDS_PARTITION))
        if self.partition and self.partition.spans and statement.needs_partition(None):
            unknown = errored("the delivery came for no partition", "Deliver it again with --partition.")
            raise NoResult(unknown if self.served else skipped(NEEDS_PARTITION))
        return statement.render(sql_parameters(self.partition, self.now))

    def relation(self, name: str) -> str:
        """Define `batch`, `landed`, `control` or a dataset on first use, and return its name for SQL."""
        if name not in self._defined:
            self.engine.define(name, self._select(name))
            self._defined.add(name)
        return quoted(name)

    def served_dataset(self, name: str) -> tuple[Contract, list[Slice]]:
        """Another dataset's contract and rows. A rule that needs them errors until it serves some."""
        contract = self.store().contract(name)
        slices = self.store().slices(name)
        if contract is None or not slices:
            raise NoResult(errored(f"{name} serves nothing yet", f"Publish it first: gate run {name}"))
        return contract, slices

    def _select(self, name: str) -> str:
        if name in ("batch", "landed"):
            columns = ", ".join(quoted(column.name) for column in self.contract.columns)
            return f"SELECT {columns} FROM {ROWS}" + (f" WHERE NOT {QUARANTINED}" if name == "batch" else "")
        if name == "control":
            if self.manifest.has_control:
                return f"SELECT * FROM {relations.read_parquet_sql([self.candidate.folder / CONTROL_FILE])}"
            if self.manifest.control_problem is None and self.served is None:
                raise NoResult(skipped("needs the control file; give it along with the data files"))
            problem = self.manifest.control_problem or "no control file was delivered"
            raise NoResult(errored(problem, f"Deliver the control file: {self.contract.source.control}"))
        if name == self.contract.dataset and self.merged:
            self.store()  # Without the served changes it is only a part of the table.
            return served_table(self.contract, [self.merged.candidate.slice])
        if name == self.contract.dataset:
            return served_table(self.contract, [*self.others(), *self.candidate.slices])
        return served_table(*self.served_dataset(name))

    def mistyped(self, quarantined_too: bool) -> set[str]:
        """The columns in which some value failed its type."""
        return self._mistyped[quarantined_too]

    # Every rule asks for these, so working them out each time would cost the square of the columns.
    @cached_property
    def _mistyped(self) -> dict[bool, set[str]]:
        parts = self.manifest.parts
        return {
            True: {name for part in parts for name in part.mistyped_counts},
            False: {name for part in parts if not part.quarantined for name in part.mistyped_counts},
        }

    @cached_property
    def missing(self) -> dict[str, list[int]]:
        """For each required column that some file lacks, the parts of those files."""
        required = {column.name for column in self.contract.columns if column.required}
        required.discard(self.contract.partitioned_by or "")
        lacking: dict[str, list[int]] = {}
        for index, file in enumerate(self.files):
            for name in required.intersection(file.absent):
                parts = (number for number, part in enumerate(self.manifest.parts) if part.file == index)
                lacking.setdefault(name, []).extend(parts)
        return lacking

    @cached_property
    def files(self) -> tuple[FileRead, ...]:
        """What reading found in each file. One that holds only deletes lacks no column that a delete does not need."""
        files, delivery = self.manifest.files, self.contract.delivery
        if not (delivery.delete_when and any(file.absent for file in files)):
            return files
        try:
            parts = self.engine.rows(
                f"SELECT DISTINCT {PART} FROM {ROWS} AS batch WHERE NOT {is_delete(self.contract)}"
            )
        except EngineError:
            return files  # Merging meets the same error, and reports it.
        with_rows = {self.manifest.parts[part].file for (part,) in parts}
        needed = (
            tuple(name for name in file.absent if name.lower() in placing_columns(self.contract)) for file in files
        )
        return tuple(
            file if index in with_rows else file.model_copy(update={"absent": absent})
            for index, (file, absent) in enumerate(zip(files, needed, strict=True))
        )

    def require_valid_columns(self, names: Iterable[str] | None, quarantined_too: bool = False) -> None:
        """Stop a rule on the whole batch that would see nulls left by a failed cast. None means every column."""
        read = {column.name for column in self.contract.columns if names is None or column.name.lower() in names}
        if read & self.missing.keys():
            raise NoResult(unevaluated("schema.missing_columns"))
        if broken := read & self.mistyped(quarantined_too):
            fix = f"Correct those values of {min(broken)}."
            if not broken & self.mistyped(False):
                fix += " Their rows were set aside, but a rule that reads `landed` needs them too."
            raise NoResult(unevaluated(f"{min(broken)}.type", fix))
        if read and WHOLE_MESSAGE in self.mistyped(quarantined_too):
            fix = "Those messages were set aside, but a rule that reads `landed` needs their values. Read `batch`."
            raise NoResult(unevaluated(MESSAGE_RULE_ID, fix))

    def require_valid_inputs(self, statement: Sql) -> None:
        if statement.tables & {"batch", "landed", self.contract.dataset}:
            self.require_valid_columns(None if statement.has_star else statement.names, "landed" in statement.tables)
