"""Erase the rows that have some values in one column, from all that the gate holds or serves, and keep them out.

The request is recorded first, as keyed hashes. Then raw files are replaced by their remainders, what was served is
built again from those and released, and all else that may hold a value is deleted or masked. Each step looks at what is
there, so after a kill the same command carries on.
"""

from collections.abc import Iterable, Iterator, Set
from pathlib import Path

import pyarrow as pa

from gate_pipeline.audit.audience_sql import key_id
from gate_pipeline.audit.lineage import NO_SOURCES, Output, Relation, identifier, trace
from gate_pipeline.common.backlog import tolerate_behind
from gate_pipeline.common.model import Model
from gate_pipeline.contract import sql
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.rules import inputs_of, references_to
from gate_pipeline.errors import GateError, Interrupted, UsageError, translate_os_errors
from gate_pipeline.files import cache
from gate_pipeline.files.digests import digest
from gate_pipeline.files.locations import is_local
from gate_pipeline.gate import Gate
from gate_pipeline.intake.batches import Findings
from gate_pipeline.intake.erased_keys import keyed_hash
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.table import TableReader
from gate_pipeline.intake.text_search import Phrases
from gate_pipeline.intake.values.arrow_text import as_text
from gate_pipeline.intake.values.cells import Cells, Kind
from gate_pipeline.ledger.sqlite import Sqlite
from gate_pipeline.operations.arguments import require_active_contract, require_text
from gate_pipeline.operations.pins import RETENTION_LOCK
from gate_pipeline.operations.retention import remove_erased, remove_samples, require_sound_ledger
from gate_pipeline.records.erasure_events import Erased, ErasureFinished
from gate_pipeline.records.events import Activated
from gate_pipeline.serving.external import ExternalTarget
from gate_pipeline.serving.registry import targets_of
from gate_pipeline.steps.erase import publish_erasure
from gate_pipeline.store import erasures, groups, masking, raw_search
from gate_pipeline.store.active_contract import contracts_since_first_release
from gate_pipeline.store.store import Store

#: Text that is equal to a key is hardly so by chance, as a number may be.
_TEXT_KINDS = ("string", "uuid")
_KINDS = (*_TEXT_KINDS, "integer")


class DatasetErasure(Model):
    """What was done in one dataset, or in a dry run would be. What an earlier, killed run did is not counted."""

    dataset: str
    columns: tuple[str, ...]
    #: Rows in raw files, whether they were served, replaced, refused or set aside.
    rows: int
    raw_files: int
    #: Of those files, the ones that went whole.
    whole_files: int
    generations: int
    #: The release that serves the other rows, if one was needed.
    release: int | None = None
    overridden_pins: tuple[str, ...] = ()
    #: The rules that the served rows do not pass without the erased ones.
    failing_rules: tuple[str, ...] = ()


class Erasure(Model):
    dry_run: bool
    #: The named dataset, and then those that are derived from it.
    datasets: tuple[DatasetErasure, ...]
    #: Where the gate has seen a value, or one made from it, that this did not remove.
    remaining: tuple[str, ...]
    #: Where the gate cannot look.
    out_of_reach: tuple[str, ...]


@translate_os_errors()
def erase(
    gate: Gate,
    dataset: str,
    column: str,
    values: Iterable[str | int],
    *,
    owner: str,
    reason: str,
    dry_run: bool = False,
) -> Erasure:
    """Erase the rows in which `column` has one of the values, here and in derived datasets. It cannot be undone."""
    store = gate.store
    contract = require_active_contract(gate, dataset)
    key_column = _erasable_column(contract, column)
    spellings = _spellings(contract, key_column, [values] if isinstance(values, str) else values)
    phrases = Phrases(spellings)
    owner, reason = require_text("owner", owner), require_text("reason", reason)
    if phrases.found_in(f"{owner}\n{reason}"):
        raise UsageError("The owner or the reason holds a value to erase, and would put it into the ledger. Reword it.")
    remaining: list[str] = []
    columns = _with_derived(store, contract, key_column, remaining)
    requests = {
        name: [_request(store, name, each, spellings, owner, reason) for each in own] for name, own in columns.items()
    }
    results, failures = [], list[str]()
    with store.ledger.lock(RETENTION_LOCK):
        for name, own in requests.items():
            with groups.locked(store, name):
                results.append(_erase_from(store, name, own, phrases, dry_run, remaining, failures))
        if not dry_run:
            _mask_in_readers(store, requests.keys(), phrases)
            cache.remove_abandoned_folders()  # They may hold rows.
            store.ledger.database.wipe_free_space()
            if failures:
                ending = "All else was erased. Run the same gate erase again when that is fixed."
                raise GateError("\n".join([*failures, ending]))
            for name, own in requests.items():
                for request in (each for each in own if each.id in erasures.unfinished(store, name)):
                    store.ledger.append(name, ErasureFinished(at=store.now(), id=request.id))
    unreached = dict.fromkeys(_out_of_reach(store, columns))
    return Erasure(dry_run=dry_run, datasets=tuple(results), remaining=tuple(remaining), out_of_reach=tuple(unreached))


def read_values(file: Path) -> list[str]:
    """The values in a file, one a line."""
    try:
        return file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise UsageError(f"The file of values cannot be read: {error.strerror} ({file}).") from None
    except UnicodeError:
        raise UsageError(f"{file} is not UTF-8. Save it so, with one value a line.") from None


def _erasable_column(contract: Contract, name: str) -> Column:
    column = contract.column(NameMatcher(contract.columns).declared(name) or "")
    if column is None:
        names = ", ".join(each.name for each in contract.columns)
        raise UsageError(f"{contract.name} has no such column. Its columns are: {names}.")
    if problem := _why_not_by(contract, column):
        raise UsageError(f"Rows of {contract.name} cannot be erased by {column.name}: {problem}.")
    return column


def _why_not_by(contract: Contract, column: Column) -> str | None:
    if column.kind not in _KINDS:
        return "it is not text, an integer or a uuid. Choose a column that identifies the rows"
    if column.name == contract.partitioned_by:
        return "its values name partitions. Choose another column"
    key = [name.lower() for name in contract.delivery.identifying[:-1]] if contract.delivery.merges else None
    if key and column.name.lower() not in key:
        return f"an earlier change to the same key would be served again. Look the rows up, and erase by {key[0]}"
    return None


def _spellings(contract: Contract, column: Column, values: Iterable[str | int]) -> list[str]:
    """Each value as it was given, and as the column has it: 007 is the integer 7."""
    given = [text for value in values if (text := str(value).strip())]
    if not given:
        raise UsageError("There is no value to erase.")
    try:
        cells = Cells(pa.array(given, pa.string()), Kind.TEXT)
    except UnicodeError:
        raise UsageError("A value is not valid Unicode text.") from None
    typed = TableReader(contract, Findings()).convert(column.name, cells, on_trial=True).values
    texts = as_text(typed).drop_null().to_pylist()
    capitals = [text.upper() for text in texts] if column.kind == "uuid" else []
    return sorted({*given, *texts, *capitals})


def _request(store: Store, dataset: str, column: str, values: list[str], owner: str, reason: str) -> Erased:
    key = erasures.secret(dataset, store.ledger.find(dataset, Erased))
    hashes = tuple(sorted(keyed_hash(key, value) for value in values))
    return Erased(
        at=store.now(),
        id=f"e-{digest([dataset, column, hashes])[:10]}",
        column=column,
        hashes=hashes,
        key=key_id(key) or "",
        owner=owner,
        reason=reason,
    )


def _with_derived(store: Store, contract: Contract, column: Column, remaining: list[str]) -> dict[str, list[str]]:
    """By dataset, the columns to erase by: this one, and those of derived datasets that may be copies of it."""
    contracts = {name: each for name in store.ledger.datasets() if (each := store.ledger.active_contract(name))}
    found = {contract.dataset: [column.name]}
    notes: dict[str, list[str]] = {}
    waiting = [contract.dataset]
    while waiting:
        parent = waiting.pop(0)
        for name, other in contracts.items():
            if parent in inputs_of(other) and name != contract.dataset:
                made = _made_from(other, contracts, found)
                copies = [each.name for each in made if _is_copy(other, each, column, len(made))]
                rest = ", ".join(each.name for each in made if each.name not in copies)
                notes[name] = [f"{name} has {rest}, made from the column and not searched"] if rest else []
                notes[name].append(f"{name} keeps what its query computed from the rows until it runs again")
                if copies != found.get(name):
                    found[name] = copies
                    waiting.append(name)
            elif name not in found and any(
                parent in inputs_of(each) for each in contracts_since_first_release(store, name)
            ):
                notes[f"{name} before"] = [
                    f"{name} was once derived from {parent}, and may keep its rows: erase there too"
                ]
            for check in references_to(other, parent):
                if name != parent and set(check.to) & set(found[parent]):
                    notes[f"{name} {parent}"] = [
                        f"{name} refers to {parent} by {', '.join(check.columns)}: erase there too"
                    ]
    remaining += [note for own in notes.values() for note in own]
    return {name: own for name, own in found.items() if own}


def _made_from(derived: Contract, contracts: dict[str, Contract], erased: dict[str, list[str]]) -> list[Column]:
    tables = {
        name: Relation(
            tuple(
                Output(identifier(each.name), frozenset({name}) if each.name in erased.get(name, ()) else NO_SOURCES)
                for each in contracts[name].columns
            ),
            positional=False,
        )
        for name in inputs_of(derived) & contracts.keys()
    }
    names = NameMatcher(derived.columns)
    outputs = trace(sql.query(derived.source.sql or ""), tables).outputs
    if any(output.sources and output.name is None for output in outputs):
        return list(derived.columns)
    made = {names.declared(output.name or "") for output in outputs if output.sources}
    return [each for each in derived.columns if each.name in made]


def _is_copy(derived: Contract, column: Column, original: Column, candidates: int) -> bool:
    if _why_not_by(derived, column):
        return False
    both_text = column.kind in _TEXT_KINDS and original.kind in _TEXT_KINDS
    return both_text or candidates == 1 or column.name.lower() == original.name.lower()


def _erase_from(
    store: Store,
    dataset: str,
    requests: list[Erased],
    phrases: Phrases,
    dry_run: bool,
    remaining: list[str],
    failures: list[str],
) -> DatasetErasure:
    ledger = store.ledger
    require_sound_ledger(store, dataset)
    new = [each for each in requests if not ledger.last(dataset, Erased, subject=each.id)]
    if not dry_run:
        store.prepare()
        with ledger.transaction():
            for request in new:
                ledger.append(dataset, request)
    keys = erasures.erased_keys(store, dataset, new if dry_run else ())
    assert keys
    search = raw_search.redact(store, dataset, keys, phrases, dry_run)
    remaining += [f"{dataset}: other rows have a value in {name}" for name in sorted(search.elsewhere)]
    for place, number in masking.unmaskable(store, dataset, phrases).items():
        remaining.append(f"{dataset}: {place} has a value, first in event {number} of the ledger")
    barred = erasures.barred_generations(store, dataset).union(search.generations)
    pins = [
        pin.id for pin in ledger.pins(dataset) if erasures.serves_any(store, dataset, barred, pin.release, pin.only)
    ]
    decisions = []
    if not dry_run:
        with tolerate_behind():  # `_forget_history` asks each target again.
            decisions = publish_erasure(store, dataset)
        failures += _forget_history(store, dataset)
        remove_erased(store, dataset, phrases)
        masking.mask_records(store, dataset, phrases)
    strict = (each for decision in decisions for each in decision.results if each.severity in ("block", "waivable"))
    failing = {each.id for each in strict if each.status in ("failed", "errored")}
    return DatasetErasure(
        dataset=dataset,
        columns=tuple(request.column for request in requests),
        rows=search.rows,
        raw_files=len(search.remainders),
        whole_files=len(search.whole),
        generations=len(search.generations),
        release=ledger.release(dataset) if decisions else None,
        overridden_pins=tuple(pins),
        failing_rules=tuple(sorted(failing)),
    )


def _mask_in_readers(store: Store, erased: Set[str], phrases: Phrases) -> None:
    """A rule of another dataset may have quoted the rows that it read."""
    for name in sorted(set(store.ledger.datasets()) - erased):
        if any(erased & set(activated.reads) for activated in store.ledger.find(name, Activated)):
            with store.ledger.lock(name):
                require_sound_ledger(store, name)
                remove_samples(store, name, phrases)
                masking.mask_records(store, name, phrases)


def _forget_history(store: Store, dataset: str) -> Iterator[str]:
    """Yield what went wrong: a server that is down stops no other, nor the erasure in the store."""
    for target in targets_of(store, dataset):
        try:
            target.catch_up()
            target.forget_history()
        except GateError as error:
            if not isinstance(target, ExternalTarget) or isinstance(error, Interrupted):
                raise
            yield f"{dataset}: {target.label} may still hold the rows. {error}"


def _out_of_reach(store: Store, datasets: Iterable[str]) -> Iterator[str]:
    yield "the source, which may deliver the rows again; they are then left out"
    yield "backups of the store and the ledger, exports, and copies that readers made"
    yield "Dagster's event log, and alerts and reports that were sent"
    if not is_local(store.root):
        yield "earlier versions of objects, if the bucket keeps them, and other hosts' temporary copies"
    if not isinstance(store.ledger.database, Sqlite):
        yield "the dead tuples and write-ahead log of the ledger's database"
    for dataset in datasets:
        contracts = [store.ledger.contract(dataset, each.subject()) for each in store.ledger.find(dataset, Activated)]
        active = {target.label for target in contracts[0].serve_to}
        for contract in contracts:
            if contract.source.dead_letter:
                yield f"the dead-letter topic {contract.source.dead_letter}"
            for target in contract.serve_to:
                if target.label not in active:
                    yield f"{target.label}, which {dataset} no longer serves"
                elif target.kind == "postgres":
                    yield f"the dead tuples, statistics and write-ahead log of {target.label}: run VACUUM FULL ANALYZE"
