"""Take back exported rows that someone has corrected, and run them through the gate."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gate_pipeline.builder.generation import numbered_rows
from gate_pipeline.common.text import plural
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import partition_key, sorted_keys
from gate_pipeline.contract.units import delivery_of, unit_label
from gate_pipeline.errors import UsageError, translate_os_errors
from gate_pipeline.gate import Gate
from gate_pipeline.intake.amendments import Patch, latest_patches
from gate_pipeline.intake.batches import WHOLE_MESSAGE, TypedBatch
from gate_pipeline.intake.exported_rows import ADDED_COLUMNS, OWN_COLUMNS, ROW_ID, own_column
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.returned_rows import DoubtfulCell, Record, ReturnedFile
from gate_pipeline.operations.arguments import require_text, units_in
from gate_pipeline.operations.deliveries import run_offers
from gate_pipeline.operations.failures import listing
from gate_pipeline.operations.group_runs import with_siblings
from gate_pipeline.operations.unit_runs import run_units
from gate_pipeline.records.events import Landed
from gate_pipeline.records.report import Report
from gate_pipeline.release.advice import command_target
from gate_pipeline.settings import PathLike
from gate_pipeline.sources.deliveries import Offer
from gate_pipeline.steps import amended_landings
from gate_pipeline.store import raw
from gate_pipeline.store.active_contract import activate
from gate_pipeline.store.landings import Landing
from gate_pipeline.store.row_ids import FILE_DIGITS, RowId, identified_tables, unit_digest


def amend(
    gate: Gate, dataset: str | Contract, partition: str | None = None, *, file: PathLike, owner: str, reason: str
) -> list[Report]:
    """Lay the corrected rows of an export over the rows that they came from, and run what they belong to.

    The whole file is checked before anything is recorded. With `partition`, a row of any other is an error.
    """
    return list(iter_amend(gate, gate.contract(dataset), partition, Path(file), owner, reason))


def iter_amend(
    gate: Gate, contract: Contract, partition: str | None, file: Path, owner: str, reason: str
) -> Iterator[Report]:
    """Run `amend`, and yield each report as soon as it is known."""
    owner, reason = require_text("owner", owner), require_text("reason", reason)
    with translate_os_errors():
        corrections = _Comparison(gate, contract, file).corrections(partition)
        activate(gate.store, contract)
    landings = [amended_landings.land_amended(gate.store, each, owner, reason) for each in corrections]
    if mode_of(contract).by_delivery:
        yield from run_offers(gate, contract, [Offer(delivery_of(each.event.partition) or "") for each in landings])
    else:
        landers = {landing.event.partition: partial(replace, landing) for landing in landings}
        yield from with_siblings(run_units(gate, contract, landers, atomic=False))


@dataclass(frozen=True)
class _DeliveredRow:
    line: int
    cells: dict[str, str | None]
    #: For a message that cannot be read, its value as it was exported.
    message: str | None


class _Comparison:
    """Compares the rows of a returned export with those that were delivered."""

    def __init__(self, gate: Gate, contract: Contract, path: Path) -> None:
        self._gate, self._contract = gate, contract
        self._file = ReturnedFile(path, contract.source.decimal)
        self._columns = {column.name: column for column in contract.columns}
        self._problems: list[str] = []

    def corrections(self, partition: str | None) -> list[amended_landings.Corrections]:
        dataset, store = self._contract.dataset, self._gate.store
        by_unit = self._records_by_unit()
        self._raise_problems()
        units = {unit_digest(dataset, unit): unit for unit in store.ledger.last_by_partition(dataset, Landed)}
        if not by_unit:
            raise UsageError(f"{self._file.path.name} has no delivered rows, so there is nothing to amend.")
        if by_unit.keys() - units.keys():
            raise UsageError(
                f"{self._file.path.name} has rows that were not exported from {self._contract.name} in this store. "
                "Check the dataset's name. Nothing was amended."
            )
        chosen = sorted_keys(units[key] for key in by_unit)
        if partition:
            self._require_within(partition, chosen)
        found = [self._compare_unit(unit, by_unit[unit_digest(dataset, unit)]) for unit in chosen]
        self._raise_problems()
        wanted = [each for each in found if each.patches or each.base.event.amendments]
        if not wanted:
            raise UsageError(f"No cell of {self._file.path.name} differs from what was delivered. Was it saved?")
        for each in wanted:
            amended_landings.require_not_rolled_back(store, each)
        return wanted

    def _records_by_unit(self) -> dict[str, dict[RowId, Record]]:
        by_unit: dict[str, dict[RowId, Record]] = defaultdict(dict)
        id_column = own_column(ROW_ID, self._columns)
        headers: set[tuple[str, ...]] = set()
        for number, cells in self._file.records():
            if tuple(cells) not in headers:
                headers.add(tuple(cells))
                self._require_known_columns(cells)
            row_id = RowId.parse(cells.get(id_column))
            if row_id is None:
                # What a `violations` query found is listed too, with no id and no cells.
                if any(cells.get(name) is not None for name in (id_column, *self._columns)):
                    self._add_problem(number, f"has no {id_column} that an export wrote. Rows cannot be added")
                continue
            first, earlier = by_unit[row_id.unit].setdefault(row_id, (number, cells))
            if any(earlier.get(name) != cells.get(name) for name in self._columns):
                self._add_problem(number, f"has the {id_column} of row {first}, and other values. Keep one")
        return by_unit

    def _require_known_columns(self, cells: Mapping[str, Any]) -> None:
        """Columns may be left out, or added for notes. Both at once may be a renamed one, whose edits would be lost."""
        own = {name.lstrip("_") for name in (*OWN_COLUMNS, *ADDED_COLUMNS)}
        others = [name for name in cells if name not in self._columns]
        unknown = [name for name in others if not (name.startswith("_") and name.lstrip("_") in own)]
        lacking = [name for name in self._columns if name not in cells]
        if unknown and lacking:
            raise UsageError(
                f"{self._file.path.name} lacks the column '{lacking[0]}' of {self._contract.name}, and has one that "
                "the contract does not. Check the dataset's name and the header, or export the rows again."
            )

    def _require_within(self, partition: str, units: list[str]) -> None:
        key = partition_key(self._contract, partition)
        within = {key, *units_in(self._gate.store, self._contract, key)}
        if other := next((unit for unit in units if unit not in within), None):
            raise UsageError(
                f"{self._file.path.name} has rows of {unit_label(other)}, which is not in {key}. "
                "Leave out --partition to amend them all. Nothing was amended."
            )

    def _compare_unit(self, unit: str, records: dict[RowId, Record]) -> amended_landings.Corrections:
        store, contract = self._gate.store, self._contract
        corrections = amended_landings.begin(store, contract, unit)
        landed = corrections.base.event
        files = {file.sha256[:FILE_DIGITS]: file.sha256 for file in landed.files}
        again = f"gate show {command_target(contract, unit)} --rows FILE"
        if any(row_id.file not in files for row_id in records):
            raise UsageError(
                f"{self._file.path.name} is stale: it has rows of a file that landing {landed.landing} of "
                f"{unit_label(unit) or contract.name} does not have. Nothing was amended. Export them again: {again}"
            )
        delivery = raw.verified_delivery(store, corrections.base)
        stored = {file.sha256: each for file, each in zip(landed.files, delivery.files, strict=True)}
        in_force = {sha256: latest_patches(each.amendments) for sha256, each in stored.items()}
        unseen = dict(records)
        for row_id, row in self._delivered_rows(corrections.base, records):
            if record := unseen.pop(row_id, None):
                earlier = in_force[files[row_id.file]].get((row_id.table, row_id.number))
                patch = self._compare_row(row_id, row, earlier, record, landed)
                if (patch != earlier) if earlier else patch.cells:
                    corrections.patches.setdefault(files[row_id.file], []).append(patch)
        for number, _ in unseen.values():
            self._add_problem(number, f"is no longer a row of its file. Export the rows again: {again}")
        return corrections

    def _delivered_rows(self, landing: Landing, wanted: Iterable[RowId]) -> Iterator[tuple[RowId, _DeliveredRow]]:
        """The wanted rows as they were sent, without any amendment."""
        numbers: dict[RowId, list[int]] = defaultdict(list)
        for row_id in wanted:
            numbers[replace(row_id, number=0)].append(row_id.number)
        files = {row_id.file for row_id in numbers}
        named = tuple(file for file in landing.event.files if file.sha256[:FILE_DIGITS] in files)
        landed = landing.event.model_copy(update={"files": named, "amendments": ()})
        delivery = raw.stored_delivery(self._gate.store, self._contract.dataset, landed)
        for table, reading in identified_tables(self._contract, landed, delivery):
            pending = numbers[table]
            for rows in numbered_rows(reading):
                if pending and len(chosen := rows.numbered(pending)):
                    ids = (replace(table, number=number) for number in chosen.numbers.to_pylist())
                    yield from zip(ids, _rows_of(chosen.batch), strict=True)

    def _compare_row(
        self, row_id: RowId, row: _DeliveredRow, earlier: Patch | None, record: Record, landed: Landed
    ) -> Patch:
        number, returned = record
        own = {"_" + name.lstrip("_"): cell for name, cell in returned.items() if name not in self._columns}
        if str(own.get("_line", row.line)).strip() not in (str(row.line), f"{row.line}.0"):
            self._add_problem(number, "has a _line that is not its own. Sort whole rows only, or export them again")
        if own.get("_value") is not None and not self._file.is_unchanged(own["_value"], row.message):
            self._add_problem(number, "has an edited _value, which is only shown. Fill in the row's columns instead")
        names = NameMatcher(self._contract.columns) if earlier else None
        amended = {names.declared(name): text for name, text in earlier.cells.items()} if earlier and names else {}
        cells = {}
        for name, column in self._columns.items():
            delivered = text = row.cells[name]
            current = amended.get(name, delivered)
            if name not in returned or self._file.is_unchanged(returned[name], current, column.kind):
                text = current
            elif not self._file.is_unchanged(returned[name], delivered, column.kind):
                try:
                    text = self._file.edited_text(returned[name], current, column)
                except DoubtfulCell as doubt:
                    self._add_problem(number, f"'{name}' {doubt}")
            if text != delivered:
                cells[name] = text
        if landed.origin == "split" and (placing := self._placing_column(cells)):
            why = "chose the row's partition when the file was split. Correct that file, and split it again"
            self._add_problem(number, f"'{placing}' {why}")
        return Patch(row_id.table, row_id.number, row.line, cells, {name: row.cells[name] for name in cells})

    def _placing_column(self, changed: Mapping[str, object]) -> str | None:
        spec = self._contract.partition
        placing = {name.lower() for name in (spec and spec.column, self._contract.partitioned_by) if name}
        return next((name for name in changed if name.lower() in placing), None)

    def _add_problem(self, number: int, problem: str) -> None:
        self._problems.append(f"row {number}: {problem}.")

    def _raise_problems(self) -> None:
        if problems := self._problems:
            heading = f"{self._file.path.name} has {plural(len(problems), 'problem')}, so nothing was amended:"
            raise UsageError(listing(heading, problems))


def _rows_of(batch: TypedBatch) -> Iterator[_DeliveredRow]:
    lines = batch.lines.to_pylist()
    unread = batch.mistyped.get(WHOLE_MESSAGE)
    messages = [None] * len(lines) if unread is None else unread.flatten()[0].to_pylist()
    return map(_DeliveredRow, lines, batch.originals().to_pylist(), messages)
