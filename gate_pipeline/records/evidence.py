"""The immutable report of one attempt. It is also all that a replay needs besides the raw bytes."""

from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import Field

from gate_pipeline.common.model import Model, added_in
from gate_pipeline.contract.fingerprints import fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.records.manifest import FileRead, RowCounts
from gate_pipeline.records.measurement import Finding, Measurement
from gate_pipeline.records.raw_files import Amendment


class ContractRecord(Model):
    """A contract as the store keeps it."""

    fingerprint: str
    version: str | None
    #: As it was written, for people; and as it was understood, to load it again.
    text: str
    document: dict[str, Any]

    @classmethod
    def of(cls, contract: Contract) -> "ContractRecord":
        return cls(
            fingerprint=fingerprint(contract),
            version=contract.version,
            text=contract.origin.text,
            document=contract.document(),
        )

    def load(self) -> Contract:
        return Contract.model_validate(self.document)

    def format_needed(self) -> int:
        return self.load().format_needed()


class MergeRecord(Model):
    """The merged table that an attempt judged, or why it had none."""

    table: str | None = None
    #: The SHA-256 of every file of the table.
    digests: dict[str, str] = Field(default_factory=dict)
    unmerged: Finding | None = None
    #: The refused delivery that it had to wait for.
    held_by: str | None = None
    #: Whether the delivery was merged already, so that only its rows that were still served could fail a row rule.
    only_served: bool = False


class SiblingRecord(Model):
    """The candidates of another member of the release group, as an attempt saw them."""

    contract: ContractRecord
    #: By generation, the SHA-256 of each of its files.
    generations: dict[str, dict[str, str]]


class Evidence(Model):
    attempt: str
    dataset: str
    partition: str
    generation: str
    #: The SHA-256 of every file of the generation.
    digests: dict[str, str]
    landing: int
    #: The SHA-256 of every delivered file.
    raw: dict[str, str]
    #: For a derived dataset, the release of each dataset that it was built from.
    inputs: dict[str, int]
    #: For a derived dataset, the partitions of each input that were refused or withdrawn when it was audited.
    input_gaps: dict[str, dict[str, str]] = added_in(2, {})
    contract: ContractRecord
    #: The release of each dataset that the audit read; 0 for none yet.
    basis: dict[str, int]
    #: The generation that publishing would have taken out of service.
    replaces: str | None
    #: By partition, the other candidates that would be released with it.
    together: dict[str, str]
    #: By rule, the id and condition of each narrowed waiver whose rows were counted.
    narrowed: dict[str, dict[str, str]]
    #: Whether it was audited as the target of a rollback. Then it authorises nothing else.
    rollback: bool = False
    versions: dict[str, str]
    clock: datetime
    #: Whether that is the clock of an earlier attempt, as for a rollback or a rebuild of what is served.
    past_clock: bool = False
    #: Seconds that each step took.
    timings: dict[str, float]
    rows: RowCounts
    files: tuple[FileRead, ...]
    measurements: tuple[Measurement, ...]
    #: For a delivery: the partition that it came for, if any; and all that it came for or has rows of.
    given: str | None = added_in(2, None)
    partitions: tuple[str, ...] = added_in(2, ())
    #: Whether it judged a due partition with all its deliveries. Then `generation` is the newest's, and `landing` 0.
    whole: bool = added_in(2, False)
    merge: MergeRecord | None = added_in(2, None)
    #: By dataset, what the other members of its release group would release with it.
    siblings: dict[str, SiblingRecord] = added_in(2, {})
    #: Whether the generation was served, and only its rules on `siblings` were judged. That cannot publish it.
    standing: bool = added_in(2, False)
    #: Who corrected which of the delivered rows.
    amendments: tuple[Amendment, ...] = added_in(2, ())


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("gate-pipeline", "duckdb", "pyarrow", "deltalake")}
