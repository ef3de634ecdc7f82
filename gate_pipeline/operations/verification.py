"""Check the ledger's chain, every digest, and that serving equals the ledger. It changes nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gate_pipeline.common import progress
from gate_pipeline.common.model import Model
from gate_pipeline.contract.model import dataset_name
from gate_pipeline.errors import GateError, Interrupted, Unavailable, UsageError, translate_os_errors
from gate_pipeline.files import folders
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.files.locations import Location, relative
from gate_pipeline.gate import Gate
from gate_pipeline.ledger.integrity import broken_links, wrong_indexes
from gate_pipeline.operations.arguments import require_active_contract
from gate_pipeline.records.erasure_events import Masked
from gate_pipeline.records.events import Audited, Built, Event
from gate_pipeline.records.upkeep_events import Compacted, raw_files, removed_ids
from gate_pipeline.serving.delta.readers import table_names
from gate_pipeline.serving.delta.target import DeltaTarget
from gate_pipeline.serving.external import ExternalTarget
from gate_pipeline.serving.registry import external_targets, group_files
from gate_pipeline.serving.target import Comparison
from gate_pipeline.store import attempts, erasures, groups
from gate_pipeline.store.store import Store

Part = Literal["ledger", "index", "raw", "generation", "evidence", "serving", "target", "erasure"]


class Damage(Model):
    part: Part
    #: The raw file's SHA-256, the generation, the attempt, the dataset or the target that it is about.
    subject: str
    message: str
    #: True for a target whose server could not be asked. Nothing is then known to be wrong with it.
    unreachable: bool = False


class Verification(Model):
    dataset: str
    events: int
    #: How many files were compared with their digests.
    files: int
    #: The hash of the last event. Kept elsewhere, it shows later that the ledger was not cut or rewritten.
    head: str
    problems: tuple[Damage, ...]
    #: The numbers of the events that an erasure has changed. A hash that was kept from before does not vouch for them.
    masked: tuple[int, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class _RecordedFile:
    part: Part
    subject: str
    path: Location
    sha256: str
    may_be_gone: bool


@translate_os_errors()
def verify(gate: Gate, dataset: str | None = None) -> list[Verification]:
    return [verify_dataset(gate.store, name) for name in datasets_of(gate, dataset)]


def datasets_of(gate: Gate, dataset: str | None) -> list[str]:
    """The named dataset, or every one that the ledger or serving/ knows."""
    store = gate.store
    served = {re.sub("__[^_].*", "", table) for table in table_names(store.serving)}  # Less any audience's name.
    names = sorted({*store.ledger.datasets(), *served})
    if dataset:
        name = dataset_name(dataset)
        return [name if name in names else require_active_contract(gate, dataset).dataset]
    if not names:
        raise UsageError(f"There is no store at {store.root}. Name it with --store or GATE_STORE.")
    return names


def verify_dataset(store: Store, dataset: str) -> Verification:
    ledger = store.ledger
    # Under the lock, a release that is halfway to serving does not look like damage.
    with groups.locked(store, dataset):
        count, head = ledger.head(dataset)
        # Each check trusts what the one before it has checked.
        problems = [Damage(part="ledger", subject=dataset, message=text) for text in broken_links(ledger, dataset)]
        if not problems:
            problems = [Damage(part="index", subject=dataset, message=text) for text in wrong_indexes(ledger, dataset)]
        if problems:
            return Verification(dataset=dataset, events=count, files=0, head=head, problems=tuple(problems))
        files = list(_recorded_files(store, dataset, [entry.event for entry in ledger.history(dataset)]))
        served = [each.compare() for each in (DeltaTarget(store, dataset), *group_files(store, dataset))]
        problems += [
            Damage(part="serving", subject=dataset, message=text) for each in served for text in each.differences
        ]
        checked = sum(each.files for each in served) + sum(file.path.is_file() for file in files)
        for target in external_targets(store, dataset):
            found, unreachable = _compare(target)
            problems += [
                Damage(part="target", subject=target.label, message=f"{target.label}: {text}", unreachable=unreachable)
                for text in found.differences
            ]
            checked += found.files
        problems += _damaged(store, files)
        for name in erasures.unfinished(store, dataset):
            problems.append(Damage(part="erasure", subject=name, message=f"erasure {name} was cut short: run it again"))
        masked = tuple(sorted({number for event in ledger.find(dataset, Masked) for number in event.bodies}))
    return Verification(
        dataset=dataset, events=count, files=checked, head=head, problems=tuple(problems), masked=masked
    )


def _compare(target: ExternalTarget) -> tuple[Comparison, bool]:
    """The comparison, and whether it is unreachable. If it cannot be compared, the rest is still verified."""
    try:
        return target.compare(), False
    except Interrupted:
        raise
    except GateError as error:
        problem = f"not compared. {str(error).removesuffix('.')}"
        return Comparison([problem], 0), isinstance(error, Unavailable | UsageError)  # Down, or not set here.


def _recorded_files(store: Store, dataset: str, events: list[Event]) -> Iterator[_RecordedFile]:
    """Every restricted file that the ledger names."""
    gone = removed_ids(events)
    remainders = erasures.Remainders(store, dataset)
    raw = set(map(remainders.stored, raw_files(events)))
    built = {event.generation: event for event in events if isinstance(event, Built | Compacted)}
    yield from (_RecordedFile("raw", sha, store.raw(dataset) / sha, sha, sha in gone) for sha in sorted(raw))
    for name, build in built.items():
        folder = store.generations(dataset) / name
        # In S3, a clean-up that was killed may have left a part of it.
        absent = name in gone and not folders.is_installed(folder, build.digests)
        for file, sha256 in build.digests.items():
            yield _RecordedFile("generation", name, folder / file, sha256, absent)
    for audit in (event for event in events if isinstance(event, Audited)):
        evidence = attempts.evidence_file(store, dataset, audit.attempt)
        samples = attempts.samples_file(store, dataset, audit.attempt)
        yield _RecordedFile("evidence", audit.attempt, evidence, audit.evidence, may_be_gone=False)
        yield _RecordedFile("evidence", audit.attempt, samples, audit.samples, may_be_gone=audit.attempt in gone)


def _damaged(store: Store, files: list[_RecordedFile]) -> Iterator[Damage]:
    with progress.task("Verifying", len(files)) as advance:
        for file in files:
            sha256, name = digest_if_exists(file.path), relative(file.path, store.root)
            if not sha256 and not file.may_be_gone:
                yield Damage(part=file.part, subject=file.subject, message=f"{name} is missing")
            elif sha256 and sha256 != file.sha256:
                yield Damage(part=file.part, subject=file.subject, message=f"{name} has changed")
            advance(1)
