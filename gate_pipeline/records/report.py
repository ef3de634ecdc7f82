"""What happened to one partition or delivery: the outcome, each rule's result, and the next step."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import Literal

from pydantic import Field

from gate_pipeline.common.model import Model
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.records.manifest import FileRead, RowCounts
from gate_pipeline.records.measurement import Coverage, Measurement
from gate_pipeline.records.raw_files import Amendment

Outcome = Literal["published", "unchanged", "passed", "blocked", "superseded", "rolled_back", "missing"]
#: The outcomes after which the generation is served.
SUCCESSFUL = ("published", "unchanged")
#: Those, and the one of a generation that passed and was not to be released.
PASSING = (*SUCCESSFUL, "passed")


class WaiverCited(Model):
    """A waiver as a report cites it."""

    id: str
    owner: str
    reason: str
    expires: datetime


class RuleResult(Measurement):
    """A measurement as judged at one moment. Under `warn_until` its severity reads `warn`."""

    blocking: bool = False
    warn_until: date | None = None
    waivers: tuple[WaiverCited, ...] = ()
    fingerprint: str = Field(exclude=True)
    transient: bool = Field(False, exclude=True)
    coverage: tuple[Coverage, ...] = Field((), exclude=True)
    valid_until: datetime | None = Field(None, exclude=True)


class FileReport(Model):
    name: str
    rows: int
    detected: dict[str, str]


class Serving(Model):
    """What readers get for the partition."""

    partition: str | None
    generation: str
    release: int
    rows: int


class Report(Model):
    dataset: str
    partition: str | None
    outcome: Outcome
    #: Why, when the rules do not say it.
    reason: str | None = None
    generation: str | None = None
    attempt: str | None = None
    landing: int | None = None
    audited_at: datetime | None = None
    contract_version: str | None = None
    rows: RowCounts = Field(default_factory=RowCounts)
    files: tuple[FileReport, ...] = ()
    rules: tuple[RuleResult, ...] = ()
    serving: Serving | None = None
    #: The folder that holds the delivered bytes, by SHA-256.
    kept: str | None = None
    #: By delivered name, its file in that folder.
    raw: dict[str, str] = Field(default_factory=dict)
    next_step: str | None = None
    #: In modes append and merge: the delivery's name, and the partitions that it came for or has rows of.
    delivery: str | None = None
    partitions: tuple[str, ...] = ()
    #: Who corrected which of the delivered rows.
    amendments: tuple[Amendment, ...] = ()
    #: The reports of the other members of its release group, from the same decision. Commands print them apart.
    siblings: "tuple[Report, ...]" = Field(default=(), exclude=True, repr=False)

    @property
    def ok(self) -> bool:
        """Whether the data passed. Commands exit with 1 when it did not."""
        return self.outcome in PASSING

    def rule(self, id: str) -> RuleResult:
        return {result.id: result for result in self.rules}[id]


def file_reports(files: Iterable[FileRead]) -> tuple[FileReport, ...]:
    return tuple(FileReport(name=mask_personal(file.name), rows=file.rows, detected=file.detected) for file in files)
