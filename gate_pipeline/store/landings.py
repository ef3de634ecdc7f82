"""Landings: the numbered deliveries of a partition, and whether a delivery is one that has landed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.units import delivery_of, partition_of
from gate_pipeline.files import stamps
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.intake.delivery import Delivery
from gate_pipeline.records.events import Landed, RawFile
from gate_pipeline.store.file_jobs import run_file_jobs
from gate_pipeline.store.store import Store

Origin = Literal["source", "file", "split"]


@dataclass(frozen=True)
class Landing:
    """One numbered delivery of a partition, and the contract under which it is being run."""

    contract: Contract = field(repr=False)
    event: Landed
    #: How long it took to store, or None if it was stored earlier and must be verified before it is read.
    seconds: float | None = field(default=None, repr=False)
    #: What the user should know: why what was offered did not land in its place, or which files it has lost.
    note: str | None = field(default=None, repr=False)

    @property
    def partition(self) -> str | None:
        return partition_of(self.event.partition, self.event.given)

    @property
    def delivery(self) -> str | None:
        return delivery_of(self.event.partition)

    @property
    def number(self) -> int:
        return self.event.landing


def last_from_source(store: Store, dataset: str, partition: str) -> Landed | None:
    landings = store.ledger.find(dataset, Landed, partition=partition)
    return next((landed for landed in landings if landed.origin == "source" and not landed.amends), None)


@dataclass(frozen=True)
class Match:
    """An earlier landing that a delivery only repeats: all of it, or all but some `lost` files."""

    landed: Landed
    lost: int = 0


def digests_of(landed: Landed) -> Counter[str]:
    """The contents of a landing's data files and their amendments, whatever they were called."""
    return Counter(content for content, _ in named_contents(landed))


def named_contents(landed: Landed) -> Iterator[tuple[str, str]]:
    """The content and name of each data file and amendment. An amendment's content includes the file it corrects."""
    yield from ((file.sha256, file.name) for file in landed.files)
    yield from ((f"{each.target}/{each.file.sha256}", each.file.name) for each in landed.amendments)


def comparable(store: Store, dataset: str, partition: str, origin: Origin) -> list[Landed]:
    """The landings from which a delivery must differ to be new, newest first.

    What is given by hand is always meant, so it is compared only with the latest. What lies at the source may have
    lain there since the source last landed, and may have come by any route meanwhile.
    """
    if origin != "source":
        latest = store.ledger.last(dataset, Landed, partition=partition)
        return [latest] if latest and (latest.origin == "split") == (origin == "split") else []
    found = []
    for landed in store.ledger.find(dataset, Landed, partition=partition):
        found.append(landed)
        if landed.origin == "source" and not landed.amends:
            break
    return found


def match_contents(known: Sequence[Landed], files: Sequence[tuple[str, str]], origin: Origin) -> Match | None:
    """The landing that these files, each a name and a digest, only repeat. None if they are a new delivery."""
    offered = Counter(sha256 for _, sha256 in files)
    candidates = [landed for landed in known if (landed.origin == "split") == (origin == "split")]
    for landed in candidates:
        # A new name can change how the latest landing is read, but must not bring back one that was replaced.
        if offered == _all_digests(landed) and (landed is not known[0] or _has_same_names(landed, files)):
            return Match(landed)
    for landed in candidates if origin == "source" else ():
        if offered < _all_digests(landed):
            return Match(landed, len(landed.delivered) - len(files))
    return None


def _all_digests(landed: Landed) -> Counter[str]:
    return Counter(file.sha256 for file in landed.delivered)


def _has_same_names(landed: Landed, files: Sequence[tuple[str, str]]) -> bool:
    def is_same(old: RawFile, name: str, sha256: str) -> bool:
        # Version 0.1 left a shared folder like region=eu/ out of the name.
        gained_folder = (
            landed.origin == "source" and "=" in name.removesuffix(f"/{old.name}") and name.endswith(f"/{old.name}")
        )
        return old.sha256 == sha256 and (name == old.name or gained_folder)

    return all(is_same(old, *file) for old, file in zip(landed.delivered, files, strict=True))


def match_delivery(
    store: Store, contract: Contract, partition: str, delivery: Delivery, origin: Origin, trust_stamps: bool = False
) -> Match | None:
    """`match_contents` for files that are not stored yet. Their sizes and stamps save most of the reading."""
    known = comparable(store, contract.dataset, partition, origin)
    paths = [file.path for file in delivery.all_files]
    sizes = Counter(path.stat().st_size for path in paths) if known else Counter()
    if not any(sizes <= Counter(file.bytes for file in landed.delivered) for landed in known):
        return None
    by_stamp = {file.stamp: file.sha256 for landed in known for file in landed.delivered if file.stamp}
    if trust_stamps:
        digests = {path: stamps.likely_digest(path, by_stamp) for path in paths}
    else:
        digests = {path: stamps.proven_digest(path, by_stamp) or "" for path in paths}
        unproven = [path for path in paths if not digests[path]]
        computed = run_file_jobs(store, contract, digest_if_exists, unproven, unproven)
        digests |= {path: sha256 or "" for path, sha256 in zip(unproven, computed, strict=True)}
    return match_contents(known, [(file.name, digests[file.path]) for file in delivery.all_files], origin)
