"""What the ledger says of a dataset's erasures: which values stay out, and which files stand in for which."""

import os
from collections import defaultdict
from collections.abc import Sequence, Set

from gate_pipeline import settings
from gate_pipeline.audit.audience_sql import MIN_KEY_LENGTH, key_id
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError, UsageError
from gate_pipeline.files.digests import digest
from gate_pipeline.intake.erased_keys import ErasedKeys
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.records.erasure_events import Erased, ErasureFinished, Redacted
from gate_pipeline.records.events import Built, RawFile
from gate_pipeline.records.manifest import Manifest
from gate_pipeline.store.store import Store


def secret(dataset: str, recorded: Sequence[Erased]) -> bytes:
    """The key of the hashes. With another one, erased values would not be recognised."""
    name, key = settings.HASH_KEY.name, os.fsencode(settings.HASH_KEY.read())
    if recorded and key_id(key) != recorded[0].key:
        problem = "is not the secret that they were hashed with" if key else "is not set"
        raise UsageError(f"Values were erased from {dataset}, and {name} {problem}. Restore it to keep them out.")
    if len(key) < MIN_KEY_LENGTH:
        raise UsageError(f"An erasure needs a secret of at least {MIN_KEY_LENGTH} characters in {name}.")
    return key


def erased_keys(store: Store, dataset: str, pending: Sequence[Erased] = ()) -> ErasedKeys | None:
    """All that was erased, with what a dry run would erase. None if that is nothing."""
    erasures = [*store.ledger.find(dataset, Erased), *pending]
    if not erasures:
        return None
    hashes: defaultdict[str, set[str]] = defaultdict(set)
    for erasure in erasures:
        hashes[erasure.column].update(erasure.hashes)
    return ErasedKeys(secret(dataset, erasures), {name: frozenset(own) for name, own in hashes.items()}, len(erasures))


def count(store: Store, dataset: str) -> int:
    return len(store.ledger.hashes(dataset, Erased))


def unfinished(store: Store, dataset: str) -> list[str]:
    return sorted(store.ledger.hashes(dataset, Erased).keys() - store.ledger.hashes(dataset, ErasureFinished).keys())


def require_erased_columns(store: Store, contract: Contract) -> None:
    """Refuse an edit that may rename a column by which rows were erased: under its new name they would be served."""
    ledger, dataset = store.ledger, contract.dataset
    erased = sorted({erasure.column for erasure in ledger.find(dataset, Erased)})
    if not (erased and (active := ledger.active_contract(dataset))):
        return
    old, new = NameMatcher(active.columns), NameMatcher(contract.columns)
    added = [column.name for column in contract.columns if not old.declared(column.name)]
    for name in erased:
        if added and old.declared(name) and not new.declared(name):
            raise UsageError(
                f"Rows of {contract.name} were erased by {name}, which this edit removes while it adds "
                f"{', '.join(added)}. To keep them out, give the renamed column 'aliases: [{name}]'. "
                "If it is not renamed, remove it in an edit of its own."
            )


def file_key(file: RawFile) -> str:
    """A file's name can change how it is read, so each name of the same bytes has a remainder of its own."""
    return digest([file.sha256, file.name])[:16]


class Remainders:
    """The raw files that took the place of others."""

    def __init__(self, store: Store, dataset: str) -> None:
        self._folder = store.raw(dataset)
        events = store.ledger.find(dataset, Redacted)
        self._latest = {key: sha256 for event in reversed(events) for key, sha256 in event.remainders.items()}
        #: The SHA-256 of each that there ever was.
        self.digests = {sha256 for event in events for sha256 in event.remainders.values()}

    def recorded(self, file: RawFile) -> str | None:
        return self._latest.get(file_key(file)) if self._latest else None

    def stored(self, file: RawFile) -> str:
        """The SHA-256 under which the file is read. One that expired and was delivered again is itself again."""
        remainder = self.recorded(file)
        if remainder and ((self._folder / remainder).is_file() or not (self._folder / file.sha256).is_file()):
            return remainder
        return file.sha256


def barred_generations(store: Store, dataset: str) -> set[str]:
    return {name for event in store.ledger.find(dataset, Redacted) for name in event.generations}


def unbarred_name(store: Store, dataset: str, name: str) -> str:
    """The id of a generation: its first one or, each time that an erasure has barred it, the next."""
    barred = barred_generations(store, dataset)
    while name in barred:
        name = digest([name, "erased"])[:16]
    return name


def leaves_out_all(manifest: Manifest, erasures: int) -> bool:
    """Whether it was built in the knowledge of that many erasures."""
    return all(file.erasures == erasures for file in manifest.files)


def require_releasable(store: Store, dataset: str, built: Built) -> None:
    """Refuse a generation that may hold an erased value, and any at all without the secret."""
    erasures = store.ledger.find(dataset, Erased)
    if not erasures:
        return
    secret(dataset, erasures)
    if built.generation in barred_generations(store, dataset):
        raise GateError(f"An erasure has barred generation {built.generation}, so it was not published. Run again.")
    search = store.ledger.last(dataset, Redacted)
    if not (leaves_out_all(built.manifest, len(erasures)) or (search and search.erasures == len(erasures))):
        raise GateError(f"Erasure {erasures[0].id} was cut short. Run that gate erase again, and then this.")


def serves_any(store: Store, dataset: str, generations: Set[str], release: int, only: str | None = None) -> bool:
    """Whether a release, or one partition of it, served one of the generations."""
    served = store.ledger.served(dataset, release) if generations else []
    return any(each.generation in generations and only in (None, each.unit, *each.partitions) for each in served)


def serves_barred(store: Store, dataset: str, release: int, only: str | None = None) -> bool:
    return serves_any(store, dataset, barred_generations(store, dataset), release, only)
