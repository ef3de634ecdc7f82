"""The steps of an erasure: build what is served again, prove that it has only lost rows, and release it."""

from datetime import datetime

import pyarrow.compute as pc
import pyarrow.parquet as pq

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.engines.python_rules import allow_changed_code
from gate_pipeline.errors import GateError, translate_os_errors
from gate_pipeline.files.cache import temporary_copy
from gate_pipeline.records.events import Decided, Pointer
from gate_pipeline.records.manifest import Part
from gate_pipeline.release import pointers
from gate_pipeline.release.decision import Decision, results_of
from gate_pipeline.serving.sync import require_not_ahead, sync
from gate_pipeline.steps import decision_log
from gate_pipeline.steps.audit import run_attempt
from gate_pipeline.steps.build import build
from gate_pipeline.steps.publish import append_release
from gate_pipeline.store import erasures, generations, groups, hash_keys, merged_tables
from gate_pipeline.store.generations import Generation
from gate_pipeline.store.store import Store


@translate_os_errors()
def publish_erasure(store: Store, dataset: str) -> list[Decision]:
    """Serve, in one commit, the very rows that are served, less the erased ones. Call it under `groups.locked`.

    No rule can stop it, and it moves no unit to another landing, so nothing that was refused or rolled back comes in.
    """
    ledger = store.ledger
    require_not_ahead(store, dataset)
    audited = _rebuild_barred(store, dataset)
    with ledger.transaction():
        now, number = store.now(), ledger.release(dataset) + 1
        moves = []
        for generation, decision in audited:
            built, mode = generation.event, mode_of(generation.contract)
            hash_keys.require_built_with_served_keys(store, generation.contract, built)
            previous = ledger.pointer(dataset, built.partition)
            moves.append(pointers.to_generation(mode, built, decision, previous, number, now))
            if not built.recipe:
                _record(store, decision, now)
        if moves:
            releases = {name: ledger.release(name) for name in groups.siblings(store, dataset)}
            append_release(store, dataset, now, moves, releases=releases)
    sync(store, dataset)
    return [decision for _, decision in audited]


def _record(store: Store, decision: Decision, now: datetime) -> None:
    """An erasure is no pass, so a refusal of the served rows stays the last word on them."""
    evidence = decision.evidence
    last = store.ledger.last(evidence.dataset, Decided, partition=evidence.partition, landing=evidence.landing)
    decision_log.record(store, decision, now)
    if last and last.outcome == "blocked":
        store.ledger.append(evidence.dataset, last.model_copy(update={"at": now}))


@allow_changed_code()  # A rule's code may have changed since. No verdict counts, and the rows are proven.
def _rebuild_barred(store: Store, dataset: str) -> list[tuple[Generation, Decision]]:
    """For each served generation that an erasure has barred, the one to serve instead and its audit."""
    ledger = store.ledger
    barred = erasures.barred_generations(store, dataset)
    released = ledger.released_contract(dataset)
    if released is None or not any(pointer.generation in barred for pointer in ledger.pointers(dataset)):
        return []
    units = [pointer for pointer in ledger.delivered(dataset) if pointer.generation in barred]
    rebuilt = [_rebuild(store, dataset, pointer) for pointer in units]
    audited = [(each, _audit(store, each, [other for other in rebuilt if other is not each])) for each in rebuilt]
    if not mode_of(released).serves_deliveries:
        recipe = merged_tables.recipe_with(store, dataset, ledger.release(dataset), [each.event for each in rebuilt])
        table = merged_tables.build_table(store, released, recipe)
        audited.append((table, _audit(store, table, [])))
    return audited


def _rebuild(store: Store, dataset: str, pointer: Pointer) -> Generation:
    """Under the contract that it was released with, so that no edit takes effect by way of an erasure."""
    served = generations.find_released(store, _contract_of(store, dataset, pointer), pointer)
    generations.verify(store, served)
    new = build(store, served.landing)
    generations.verify(store, new)
    if not _has_only_lost_erased_rows(served, new):
        raise GateError(
            f"Without the erased rows, generation {served.id} of {dataset} was built with other rows than it serves, "
            "so nothing was released. Deliver it anew or withdraw it, and run gate erase again."
        )
    return new


def _contract_of(store: Store, dataset: str, pointer: Pointer) -> Contract:
    decided = store.ledger.last(dataset, Decided, subject=pointer.attempt or "")
    assert decided
    return store.ledger.contract(dataset, decided.contract)


def _has_only_lost_erased_rows(old: Generation, new: Generation) -> bool:
    before, after = old.event.manifest, new.event.manifest
    lost = before.rows.landed - after.rows.landed
    if not 0 <= before.rows.accepted - after.rows.accepted <= lost <= after.rows.erased - before.rows.erased:
        return False
    if after.rows.quarantined > before.rows.quarantined or any(each.problem for each in after.audiences):
        return False
    earlier = {(part.file, part.partition): part for part in before.parts if not part.quarantined}
    return all(
        (part.file, part.partition) in earlier and _is_subset(old, earlier[part.file, part.partition], new, part)
        for part in after.parts
        if not part.quarantined
    )


def _is_subset(old: Generation, whole: Part, new: Generation, part: Part) -> bool:
    """Whether each row of the part is, value for value, the row of that number in the whole. One column at a time."""
    with temporary_copy(old.folder / whole.places) as was, temporary_copy(new.folder / part.places) as now:
        numbers = [pq.ParquetFile(path).read(["number"])["number"] for path in (was, now)]
    kept = pc.is_in(numbers[0], numbers[1].combine_chunks())
    with temporary_copy(old.folder / whole.data) as was, temporary_copy(new.folder / part.data) as now:
        files = pq.ParquetFile(was), pq.ParquetFile(now)
        for field in new.contract.arrow_schema:
            before, after = (file.read([field.name])[field.name].cast(field.type) for file in files)
            if not before.filter(kept).equals(after):
                return False
    return True


def _audit(store: Store, generation: Generation, others: list[Generation]) -> Decision:
    """Every rule is measured and recorded, but none blocks: these rows are served already."""
    contract = generation.contract
    evidence = run_attempt(store, generation, others)
    results = results_of(contract, evidence, (), store.now())
    unblocked = [result.model_copy(update={"blocking": False}) for result in results]
    return Decision(evidence, "published", unblocked, "it is what was served, less the rows that were erased", "erased")
