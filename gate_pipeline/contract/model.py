"""A contract as frozen models. Numbers that bound data stay text, exactly as they were written."""

from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import pyarrow as pa
from pydantic import ConfigDict, Field, PrivateAttr, model_validator

from gate_pipeline import settings
from gate_pipeline.common.model import Model, added_in
from gate_pipeline.contract import message_columns
from gate_pipeline.contract.cache import per_contract
from gate_pipeline.contract.columns import Column, RuleSettings
from gate_pipeline.contract.dagster_settings import DagsterSettings
from gate_pipeline.contract.delivery import DeliverySettings
from gate_pipeline.contract.origin import Origin
from gate_pipeline.contract.scalars import (
    Allowance,
    Amount,
    Clock,
    Count,
    Day,
    Names,
    Percentage,
    Positive,
    Severity,
    Share,
    Text,
    Texts,
    Weekday,
    Zone,
)
from gate_pipeline.contract.source import Source
from gate_pipeline.contract.targets import TargetSettings
from gate_pipeline.contract.types import arrow_type

PARTITION_KEY = "partition_key"


class Owner(Model):
    team: Text
    oncall: Text | None = None
    email: Text | None = None


class Consumer(Model):
    name: Text
    team: Text | None = None


def _time_or_value(schema: dict[str, Any]) -> None:
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["by"]}]


class PartitionSettings(RuleSettings):
    model_config = ConfigDict(json_schema_extra=_time_or_value)

    #: None, as is `start`, where `by` stands alone.
    grain: Literal["hourly", "daily", "weekly", "monthly"] | None = Field(exclude_if=lambda grain: grain is None)
    start: Text | None = Field(exclude_if=lambda start: start is None)
    end: Text | None = None
    column: Text | None = None
    late_days: Count = 0
    days: Annotated[tuple[Weekday, ...], Field(min_length=1)] | None = None
    except_: tuple[Day, ...] = Field((), alias="except")
    serve: Literal["all", "latest"] = "all"
    #: One column, with the values that each have partitions of their own.
    by: dict[Text, Names] | None = added_in(2, None)
    #: For a value that joined after `start`, the first day for which its deliveries are owed.
    owed_from: dict[Text, Day] | None = added_in(2, None)

    @model_validator(mode="before")
    @classmethod
    def _by_alone(cls, value: Any) -> Any:
        is_alone = isinstance(value, dict) and "by" in value and "grain" not in value
        return {"grain": None, "start": None} | value if is_alone else value


class Freshness(RuleSettings):
    sla_hours: Annotated[float, Field(gt=0, le=1e6)] | None = None
    measured_by: Text | None = None
    available_by: Clock | None = None
    target: Share | None = None


class Volume(RuleSettings):
    min_rows: Count = 1
    max_rows: Count | None = None
    max_deviation: Percentage | None = None
    baseline: Positive = 4
    max_shrink: Share = "50%"


class Privacy(Model):
    severity: Literal["block", "waivable", "warn", "ignore"] = "warn"
    except_: Texts = Field(default=(), alias="except")
    owner: Text | None = None


class ChangePolicy(Model):
    notice_days: Annotated[int, Field(ge=0, le=36_500)] = 0
    migration_pattern: Text | None = None


class Reference(Model):
    columns: Names
    dataset: Text
    to: Names | None = None
    except_: Texts = Field((), alias="except")


class Distribution(Model):
    column: Text
    max_shift: Share
    baseline: Positive = 4


ReconcileEngine = Literal["duckdb", "datafusion", "spark", "trino", "snowflake"]


class Reconcile(Model):
    query: Text
    engines: tuple[ReconcileEngine, ...] = ("duckdb", "datafusion")


class Declared(Model):
    """An entry under `rules`."""

    id: Text
    description: str | None = None
    severity: Severity | None = None
    tolerance: Amount | None = None
    warn_until: Day | None = None
    owner: Text | None = None
    consumer: Text | None = None
    assert_: Text | None = Field(None, alias="assert")
    where: Text | None = None
    unique: Names | None = None
    scope: Literal["table", "partition"] | None = None
    references: Reference | None = None
    metric: Text | None = None
    minimum: Text | None = None
    maximum: Text | None = None
    equals: Text | None = None
    violations: Text | None = None
    distribution: Distribution | None = None
    reconcile: Reconcile | None = None
    #: A function with `@row_rule`, and the columns that it gets.
    python: Text | None = added_in(2, None)
    columns: Names | None = added_in(2, None)
    #: The digest of that function's module. Loading fills it in.
    code: Text | None = added_in(2, None)
    #: A promise in words, which no engine can test. Every report lists it as skipped.
    prose: Text | None = None
    #: What another tool would run and the gate cannot. It blocks, rather than being dropped.
    unsupported: Text | None = None


class Audience(Model):
    columns: Names
    masks: dict[str, Literal["hash", "redact", "last4"]] = Field(default_factory=dict)
    #: Classified columns that it gets unmasked.
    allow: Texts = ()
    rows: Text | None = None
    #: The environment variable that holds the secret for `hash`.
    key: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] = settings.HASH_KEY.name


class Retention(Model):
    """None keeps it for ever."""

    quarantine_days: Annotated[int, Field(ge=0, le=100_000)] | None = None
    superseded_days: Annotated[int, Field(ge=0, le=100_000)] | None = None


class Contract(Model):
    name: Text
    version: Text | None = None
    status: Literal["active", "draft"] = "active"
    description: str | None = None
    owner: Owner
    consumers: tuple[Consumer, ...] = ()
    source: Source = Field(default_factory=Source)
    partition: PartitionSettings | None = None
    timezone: Zone = "UTC"
    schedule: Text | None = None
    columns: Annotated[tuple[Column, ...], Field(min_length=1, alias="schema")]
    extra_columns: Literal["warn", "block", "ignore"] = "warn"
    max_quarantined: Allowance = "1%"
    samples: Annotated[int, Field(ge=0, le=1000)] = 10
    engine: Literal["duckdb", "spark"] = "duckdb"
    timeout_seconds: Annotated[float, Field(gt=0, le=1e6)] = 600
    freshness: Freshness | None = None
    volume: Volume = Field(default_factory=Volume)
    privacy: Privacy = Field(default_factory=Privacy)
    rules: tuple[Declared, ...] = ()
    audiences: dict[str, Audience] = Field(default_factory=dict)
    retention: Retention = Field(default_factory=Retention)
    breaking_change_policy: ChangePolicy = Field(default_factory=ChangePolicy)
    dagster: DagsterSettings = added_in(2, DagsterSettings())
    delivery: DeliverySettings = added_in(2, DeliverySettings())
    serve_to: tuple[TargetSettings, ...] = added_in(2, ())
    release_group: Text | None = added_in(2, None)

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @model_validator(mode="after")
    def _with_value_column(self) -> "Contract":
        """Every table has the column that it is partitioned by, whether or not the contract lists it."""
        name = self.partitioned_by
        if name is None:
            return self
        columns = self.columns if self.column(name) else (*self.columns, Column(name=name, type="string"))
        audiences = {
            label: each if name in each.columns else each.model_copy(update={"columns": (*each.columns, name)})
            for label, each in self.audiences.items()
        }
        return self.model_copy(update={"columns": columns, "audiences": audiences})

    @model_validator(mode="after")
    def _with_message_columns(self) -> "Contract":
        """A merged topic takes the deletes of its messages, and needs the partition of an offset that orders them."""
        delivery = self.delivery
        if not (self.source.topic and delivery.merges):
            return self
        needed = [message_columns.OPERATION]
        if (delivery.sequence or "").lower() == message_columns.OFFSET:
            needed.append(message_columns.PARTITION)
        added = [Column(name=name, type=message_columns.TYPES[name]) for name in needed if not self.column(name)]
        condition, deletes = delivery.delete_when or message_columns.IS_DELETE, message_columns.IS_DELETE
        if condition != deletes and not condition.startswith(f"{deletes} OR "):
            condition = f"{deletes} OR {condition}"
        delivery = delivery.model_copy(update={"delete_when": condition})
        return self.model_copy(update={"columns": (*self.columns, *added), "delivery": delivery})

    @model_validator(mode="after")
    def _with_required_identity(self) -> "Contract":
        """A change cannot be merged without its key and sequence, whether or not the contract requires them."""
        if not self.delivery.merges:
            return self
        names = {name.lower() for name in self.delivery.identifying}
        columns = tuple(
            column.model_copy(update={"required": True}) if column.name.lower() in names else column
            for column in self.columns
        )
        return self.model_copy(update={"columns": columns})

    @model_validator(mode="after")
    def _with_empty_batches(self) -> "Contract":
        """A topic's batch may be only tombstones, aborted records or a gap. A cursor's refused rows may be gone."""
        if not (self.source.topic or self.source.cursor) or "min_rows" in self.volume.model_fields_set:
            return self
        return self.model_copy(update={"volume": self.volume.model_copy(update={"min_rows": 0})})

    @property
    def origin(self) -> Origin:
        return self._origin

    def with_origin(self, origin: Origin) -> "Contract":
        copy = self.model_copy()
        copy._origin = origin
        return copy

    @property
    def dataset(self) -> str:
        """The name as assets, SQL and the store spell it."""
        return dataset_name(self.name)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def folder(self) -> Path:
        """The folder that the contract's paths are relative to."""
        return self.origin.file.parent if self.origin.file else Path.cwd()

    @property
    def accumulates(self) -> bool:
        """Whether the served table holds several partitions, or the files of several deliveries, at once."""
        if self.delivery.mode == "append":
            return True
        return self.partition is not None and (self.partition.serve == "all" or bool(self.partition.by))

    @property
    def partitioned_by(self) -> str | None:
        """The column of `partition.by`."""
        return next(iter(self.partition.by or ()), None) if self.partition else None

    @property
    def arrow_schema(self) -> pa.Schema:
        return pa.schema([(column.name, arrow_type(column)) for column in self.columns])

    def column(self, name: str) -> Column | None:
        """The declared column of that name, in any case, as SQL would find it."""
        return _columns_by_name(self).get(name.lower())

    def document(self) -> dict[str, Any]:
        """Plain data that loads as this contract. Defaults are left out, so new keys change no old form."""
        data = self.model_dump(mode="json", exclude_defaults=True)
        if self.source.cursor and self.volume.min_rows:  # With a cursor the default is 0, so even a 1 must be kept.
            data.setdefault("volume", {})["min_rows"] = self.volume.min_rows
        return data


@per_contract
def _columns_by_name(contract: Contract) -> dict[str, Column]:
    # Not kept on the model, since `model_copy` would hand it to a copy that has other columns.
    return {column.name.lower(): column for column in reversed(contract.columns)}


def dataset_name(name: str) -> str:
    return name.replace("-", "_")
