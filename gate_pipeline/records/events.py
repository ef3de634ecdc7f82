"""The events that the ledger records. A stored body must load in every later release: only add fields.

An event's `partition` is the key of a unit: a partition, or a delivery. See `contract/units.py`.
"""

from datetime import datetime
from functools import lru_cache
from typing import ClassVar, Literal, Self

from pydantic import Field, ValidationError

from gate_pipeline.common.model import Model, added_in
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.common.text import first_and_more, first_few, plural
from gate_pipeline.contract.diff.changes import Change, summarize_changes
from gate_pipeline.contract.model import Consumer
from gate_pipeline.contract.scalars import Severity
from gate_pipeline.contract.units import is_delivery, unit_label
from gate_pipeline.errors import GateError
from gate_pipeline.files.digests import digest
from gate_pipeline.records.evidence import ContractRecord
from gate_pipeline.records.manifest import AudienceFile, Layout, Manifest, Share
from gate_pipeline.records.measurement import Finding, Status
from gate_pipeline.records.raw_files import Amendment
from gate_pipeline.records.raw_files import RawFile as RawFile
from gate_pipeline.records.reasons import ReasonCode, format_1_code
from gate_pipeline.records.report import Outcome

#: Every kind of event, by name.
KINDS: dict[str, type["Event"]] = {}


class Event(Model):
    """The base of every event.

    A subclass gives its stored `kind`, the field that is its `subject`, and `since` if it came with a later format.
    """

    kind: ClassVar[str]
    first_format: ClassVar[int]
    subject_field: ClassVar[str | None] = None

    at: datetime

    def __init_subclass__(cls, kind: str, subject: str | None = None, since: int = 1) -> None:
        cls.kind = kind
        cls.first_format = since
        cls.subject_field = subject or cls.subject_field
        KINDS[kind] = cls

    @classmethod
    def from_body(cls, body: str) -> Self:
        try:
            return cls.model_validate_json(body)
        except ValidationError:
            raise unreadable_event(cls.kind) from None

    def body(self) -> str:
        """The JSON that is stored. Defaults are left out, so a new field does not trouble an older reader."""
        return self.model_dump_json(exclude_defaults=True)

    def format_needed(self) -> int:
        return max(self.first_format, super().format_needed())

    def subject(self) -> str | None:
        """The id by which the event is looked up."""
        return str(getattr(self, self.subject_field)) if self.subject_field else None

    def describe(self) -> str:
        """One line for `gate history`."""
        return ""


def unreadable_event(kind: str) -> GateError:
    return GateError(
        f"This version of gate-pipeline cannot read a '{kind}' event in the ledger. If another host runs a newer "
        "version, upgrade this one. If not, run: gate verify"
    )


def by_and_why(owner: str | None, reason: str | None) -> str:
    """The end of a description: who did it and why, as far as they said."""
    return (f" by {owner}" if owner else "") + (f": {reason}" if reason else "")


class Activated(Event, kind="activated"):
    contract: ContractRecord
    #: When the contract's file was read. Only version 0.1 decides by it.
    read_ns: int
    reads: tuple[str, ...]
    #: The id of the approval that it needed.
    approval: str | None = None

    def subject(self) -> str:
        return self.contract.fingerprint

    def describe(self) -> str:
        version = self.contract.version
        under = f", under approval {self.approval}" if self.approval else ""
        return f"contract {self.contract.fingerprint}" + (f", version {version}" if version else "") + under


class Grouped(Event, kind="grouped", subject="group", since=2):
    """The dataset joined or left a release group, as its contract became active."""

    group: str
    joined: bool

    def describe(self) -> str:
        return f"{'joined' if self.joined else 'left'} the release group {self.group}"


class Approved(Event, kind="approved", subject="id"):
    """The sign-off of one change: from the contract with the fingerprint `old` to that with `new`."""

    id: str
    old: str
    new: str
    #: What was signed, which may never be deployed.
    contract: ContractRecord
    changes: tuple[Change, ...]
    consumers: tuple[Consumer, ...]
    #: The notice that consumers were still owed.
    notice_given_up: tuple[str, ...]
    owner: str
    reason: str

    def describe(self) -> str:
        early = ", giving up the notice" if self.notice_given_up else ""
        signed = f"approval {self.id} of {self.old} → {self.new} by {self.owner}{early}"
        return f"{signed}: {self.reason} ({summarize_changes(self.changes)})"


class Landed(Event, kind="landed"):
    partition: str
    landing: int
    origin: Literal["source", "file", "split"]
    files: tuple[RawFile, ...]
    control: RawFile | None = None
    #: For a derived dataset: the query, and the release of each dataset that it read.
    query: str | None = None
    inputs: dict[str, int] = Field(default_factory=dict)
    correction: bool = False
    #: For a delivery: the partition that its path or its sender named, if any.
    given: str | None = added_in(2, None)
    #: For a feed that is pulled: how far it has been read, in its source's own terms.
    position: dict[str, str] | None = added_in(2, None)
    #: The corrections that are laid over its files' rows, oldest first.
    amendments: tuple[Amendment, ...] = added_in(2, ())
    #: If nothing was delivered, and it only adds amendments: the landing whose files it has.
    amends: int | None = added_in(2, None)
    #: Then also when those files landed. Read `arrived` instead.
    delivered_at: datetime | None = added_in(2, None)

    def subject(self) -> str | None:
        """For a delivery, a digest of its data whatever the files are called, by which a repeat is found."""
        return digest(sorted(file.sha256 for file in self.files)) if is_delivery(self.partition) else None

    @property
    def arrived(self) -> datetime:
        """When its files landed. An amendment makes them no fresher, and their rows no later."""
        return self.delivered_at or self.at

    @property
    def delivered(self) -> tuple[RawFile, ...]:
        return (*self.files, self.control) if self.control else self.files

    @property
    def raw(self) -> tuple[RawFile, ...]:
        """Every stored file that it is built from."""
        return (*self.delivered, *(each.file for each in self.amendments))

    def describe(self) -> str:
        if self.amends:
            own = "; ".join(each.describe() for each in self.amendments if each.at == self.at)
            return f"landing {self.landing} from landing {self.amends}: {own}"
        names = first_few([mask_personal(file.name) for file in self.files[:4]], 3)
        origins = {"source": "the source", "file": "--file", "split": "--split"}
        source = "a query" if self.query else origins[self.origin]
        return f"landing {self.landing} from {source}: {names}" + (" (correction)" if self.correction else "")


class Received(Event, kind="received"):
    """A delivery to be split, stored before anyone knows which partitions it is for."""

    files: tuple[RawFile, ...]
    control: RawFile | None = None

    @property
    def raw(self) -> tuple[RawFile, ...]:
        return (*self.files, self.control) if self.control else self.files

    def describe(self) -> str:
        return f"to be split: {', '.join(mask_personal(file.name) for file in self.files[:3])}"


class Requeried(Event, kind="requeried"):
    """A dataset's query was run again and gave the rows of a landing that it already has."""

    partition: str
    landing: int
    query: str
    inputs: dict[str, int]

    def describe(self) -> str:
        read = ", ".join(f"{name} release {release}" for name, release in self.inputs.items())
        return f"the query gave landing {self.landing} again" + (f" from {read}" if read else "")


class Recipe(Model):
    """Which deliveries a merged table is made of: those of a release, less some units, and then some generations."""

    release: int
    without: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


class Built(Event, kind="built", subject="generation"):
    partition: str
    landing: int
    generation: str
    shaping: str
    manifest: Manifest
    digests: dict[str, str]
    #: Set for a merged table. Its unit is the empty key, and its landing 0: nothing landed as it.
    recipe: Recipe | None = added_in(2, None)

    def describe(self) -> str:
        rows = self.manifest.rows
        if merged := self.manifest.merged:
            sources = plural(merged.deliveries, "delivery")
            return f"table {self.generation} merged from {sources}: {plural(rows.accepted, 'row')}"
        aside = f", {rows.quarantined:,} quarantined" if rows.quarantined else ""
        return f"generation {self.generation} from landing {self.landing}: {plural(rows.accepted, 'row')}{aside}"


class Audited(Event, kind="audited", subject="attempt"):
    partition: str
    landing: int
    generation: str
    attempt: str
    #: The SHA-256 of the evidence, and of its samples.
    evidence: str
    samples: str

    def describe(self) -> str:
        return f"attempt {self.attempt} of generation {self.generation}"


class Fault(Model):
    """A rule that did not pass."""

    id: str
    status: Status
    severity: Severity
    owner: str
    blocking: bool
    failed_rows: int
    message: str
    transient: bool = False


class Decided(Event, kind="decided", subject="attempt"):
    partition: str
    landing: int
    generation: str
    attempt: str
    contract: str
    outcome: Outcome
    reason: str | None = None
    #: Stored only where `format_1_code` cannot tell it from the reason. Read `code` instead.
    reason_code: ReasonCode | None = added_in(2, None)
    rows: int
    quarantined: int
    faults: tuple[Fault, ...]
    waivers: tuple[str, ...]
    #: The Dagster run that made it, if one did.
    run: str | None = None
    #: The verdict of `contract.approved`, which no evidence holds.
    approval: Finding | None = None
    #: For a delivery: the partitions that it came for or has rows of.
    partitions: tuple[str, ...] = added_in(2, ())
    #: The members of its release group that keep it from being released.
    held_by: tuple[str, ...] = added_in(2, ())

    @property
    def code(self) -> ReasonCode | None:
        return self.reason_code or format_1_code(self.reason)

    def describe(self) -> str:
        blocking = ", ".join(fault.id for fault in self.faults if fault.blocking)
        why = self.reason or blocking
        return f"{self.outcome} on attempt {self.attempt}" + (f": {why}" if why else "")


class Rechecked(Decided, kind="rechecked"):
    """The verdict of an audit of what was already served. It moves nothing."""


class Pointer(Model):
    """What one release says of one unit."""

    partition: str
    release: int
    at: datetime
    #: None takes the partition out of service.
    generation: str | None
    landing: int
    #: Landings up to this one were rolled back, and are not published again.
    barred: int = 0
    attempt: str | None = None
    #: The waivers that it was released under.
    waivers: tuple[str, ...] = ()
    rows: int = 0
    quarantined: int = 0
    files: int = 0
    layout: Layout = ()
    audiences: tuple[AudienceFile, ...] = ()
    #: For a delivery: its rows by partition. Read `placed` instead.
    shares: tuple[Share, ...] = added_in(2, ())
    #: Whether it is a delivery whose rows readers get through a merged table, which has its own pointer.
    merged: bool = added_in(2, False)

    @property
    def unit(self) -> str:
        return self.partition

    @property
    def placed(self) -> tuple[Share, ...]:
        """Its rows by the table's partition."""
        if is_delivery(self.partition) or self.generation is None:
            return self.shares
        return _whole_share(self.partition, self.rows, self.files)

    @property
    def partitions(self) -> tuple[str, ...]:
        return tuple(share.partition for share in self.placed)


@lru_cache(maxsize=16_384)
def _whole_share(partition: str, rows: int, files: int) -> tuple[Share, ...]:
    """Cached, because a run asks several times for all that is served."""
    return (Share(partition=partition, rows=rows, files=tuple(range(files))),)


class Released(Event, kind="released", subject="release"):
    release: int
    contract: str
    pointers: tuple[Pointer, ...]
    #: In a release group: the last release of each other member, just before this one.
    siblings: dict[str, int] = added_in(2, {})

    def describe(self) -> str:
        whole = "the table" if len(self.pointers) > 1 else ""
        moves = [f"{unit_label(each.unit) or whole} → {each.generation or 'nothing'}".strip() for each in self.pointers]
        return f"release {self.release}: {first_and_more(moves, 3) or 'the same rows, compacted'}"


class Waived(Event, kind="waived", subject="id"):
    id: str
    partition: str
    generation: str
    rule: str
    #: The fingerprint of the rule as it was then defined.
    fingerprint: str
    owner: str
    reason: str
    expires: datetime
    where: str | None = None
    #: How many rows failed when it was granted, which is the most that it covers.
    failed_rows: int | None = added_in(2, None)

    def describe(self) -> str:
        rows = f" where {self.where}" if self.where else ""
        until = self.expires.strftime("%Y-%m-%d %H:%M UTC")
        return f"waiver {self.id} of {self.rule}{rows} by {self.owner} until {until}: {self.reason}"


class Revoked(Event, kind="revoked", subject="id"):
    id: str
    partition: str
    owner: str | None = None
    reason: str | None = None

    def describe(self) -> str:
        return f"waiver {self.id} ended{by_and_why(self.owner, self.reason)}"
