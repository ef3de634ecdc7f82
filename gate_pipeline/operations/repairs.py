"""Fix what `verify` finds, from the ledger and from whichever copy still has the recorded digest."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial

from gate_pipeline.common.backlog import tolerate_behind
from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, Interrupted, Unavailable, translate_os_errors
from gate_pipeline.files import durable
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.files.locations import Location
from gate_pipeline.gate import Gate
from gate_pipeline.ledger.integrity import rebuild_indexes
from gate_pipeline.operations.replays import rebuild
from gate_pipeline.operations.verification import Damage, datasets_of, verify_dataset
from gate_pipeline.records.events import Built
from gate_pipeline.records.upkeep_events import Compacted, Repaired
from gate_pipeline.serving.delta.target import DeltaTarget
from gate_pipeline.serving.registry import external_targets, group_files, targets_of
from gate_pipeline.serving.sync import sync
from gate_pipeline.store import compactions, generations, groups
from gate_pipeline.store.store import Store

_REMEDIES = {
    "ledger": "Restore the ledger from a backup: nothing can be rebuilt from one that was edited.",
    "raw": "Restore it from a backup, or delete it and deliver the same file again.",
    "generation": (
        "It could not be rebuilt byte for byte, which takes its raw files, the same pyarrow, any audience's "
        "secret, and any Python rule's code as it was then. Restore it from a backup, or deliver the partition anew."
    ),
    "erasure": "Run the same gate erase again.",
    "evidence": "Restore it from a backup: evidence is never written again.",
    "serving": "Fix the generation that it is copied from. If readers must not get it meanwhile, withdraw it.",
    "target": "Fix that, then repair again.",
}
_UNRELEASED = (
    "This ledger has released nothing of the dataset. Use the ledger that belongs to this store; or, if this "
    "is it, move that out of serving/ and run the dataset again."
)


class Unfixed(Damage):
    remedy: str


class Repair(Model):
    dataset: str
    mended: tuple[str, ...]
    remaining: tuple[Unfixed, ...]


@translate_os_errors()
def repair(gate: Gate, dataset: str | None = None) -> list[Repair]:
    """Rebuild damaged generations and serving. It never decides or releases anything."""
    gate.store.follow_move()
    names = datasets_of(gate, dataset)
    gate.store.prepare()  # A restored folder may have lost its mode.
    return [_repair_dataset(gate.store, name) for name in names]


def _repair_dataset(store: Store, dataset: str) -> Repair:
    ledger = store.ledger
    failures: dict[str, str] = {}
    with groups.locked(store, dataset):
        before = after = verify_dataset(store, dataset).problems
        if any(damage.part == "index" for damage in before):
            rebuild_indexes(ledger, dataset)
            after = verify_dataset(store, dataset).problems
            before += after
        # With no events it is another ledger's table, and with a broken chain no one knows what was released.
        if after and ledger.head(dataset)[0] and all(damage.part != "ledger" for damage in after):
            damaged = dict.fromkeys(damage.subject for damage in after if damage.part == "generation")
            for name in sorted(damaged, key=partial(_is_made_of_deliveries, store, dataset)):  # They come first.
                _restore(store, dataset, name)
            _sync_group(store, dataset)
            DeltaTarget(store, dataset).repair()
            _sync_group(store, dataset)
            for files in group_files(store, dataset):
                files.repair()
            failures = _repair_targets(store, dataset, {each.subject for each in after if each.part == "target"})
            after = verify_dataset(store, dataset).problems
        # A target that has gone down meanwhile reports another problem, and still has the first.
        unsound = {damage.subject for damage in after if damage.part == "target"}
        mended = tuple(damage.message for damage in before if damage not in after and damage.subject not in unsound)
        if mended:
            ledger.append(dataset, Repaired(at=store.now(), mended=mended))
    remedies = _REMEDIES if ledger.release(dataset) else _REMEDIES | {"serving": _UNRELEASED}
    remaining = []
    for damage in after:
        remedy = failures.get(damage.subject, "")
        if not remedy or remedy.removesuffix(".") in damage.message:
            remedy = remedies.get(damage.part, remedies["ledger"])
        remaining.append(Unfixed(**dict(damage), remedy=remedy))
    return Repair(dataset=dataset, mended=mended, remaining=tuple(remaining))


def _sync_group(store: Store, dataset: str) -> None:
    """Move a group that is behind as a whole, so that no member's repair moves it alone. Damage may prevent that."""
    if groups.served_in(store, dataset):
        with suppress(GateError, OSError), tolerate_behind():
            sync(store, dataset)


def _repair_targets(store: Store, dataset: str, labels: set[str]) -> dict[str, str]:
    """Repair these targets of `serve_to`. Returns, by label, why any could not be."""
    failures = {}
    for target in external_targets(store, dataset):
        try:
            if target.label in labels:
                target.repair()
        except Interrupted:
            raise
        except GateError as error:
            failures[target.label] = str(error)
    return failures


def _is_made_of_deliveries(store: Store, dataset: str, name: str) -> bool:
    built = store.ledger.last(dataset, Built, subject=name)
    return built is None or built.recipe is not None


def _restore(store: Store, dataset: str, name: str) -> None:
    """Put a generation's damaged files back from a served copy, or else from a new build that gives the same bytes."""
    contract, folder = store.ledger.active_contract(dataset), store.generations(dataset) / name
    assert contract
    digests = compactions.recorded_digests(store, dataset, name)

    def restore(copies: Iterable[tuple[str, Location]]) -> None:
        for file, copy in copies:
            if copy.is_file() and digest_if_exists(folder / file) != digests[file]:
                durable.copy_exact(copy, folder / file, digests[file], mode=0o400)

    for target in targets_of(store, dataset):
        restore(target.copies_of(name))
    if all(digest_if_exists(folder / file) == sha256 for file, sha256 in digests.items()):
        return
    with ExitStack() as stack:
        try:
            scratch = _build_again(store, contract, name, stack)
        except Unavailable:
            raise
        except (GateError, AssertionError):
            return  # What it is made of is damaged too, a secret is missing, or its contract never became active.
        restore((file, scratch / file) for file in digests)


def _build_again(store: Store, contract: Contract, name: str, stack: ExitStack) -> Location:
    """A scratch folder with the generation's files, which lasts as long as the stack."""
    if generation := generations.find_by_id(store, contract, name):
        folder = stack.enter_context(generations.workspace(store, contract))
        rebuild(store, generation, folder)
        return folder
    compaction = store.ledger.last(contract.dataset, Compacted, subject=name)
    assert compaction
    scratch = stack.enter_context(durable.scratch(store.generations(contract.dataset)))
    compactions.write_joined(store, contract.dataset, compaction.sources, scratch, compaction.writer)
    return scratch
