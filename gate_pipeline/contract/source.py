"""The contract's key `source`: where deliveries come from, and how their files are read."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gate_pipeline.common.model import Model, added_in
from gate_pipeline.contract.database_query import QueryCursor
from gate_pipeline.contract.scalars import Positive, Text, Texts

#: It becomes part of a variable's name, and can never be a URL with a password in it.
ConnectionName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]


def _parse_header(value: Any) -> Any:
    text = str(value).lower()
    if value is None or text in ("false", "no"):
        return None if value is None else False
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise ValueError(f"'{value}' is not a line. Write the header's line, from 1, or false if there is no header.")
    return int(text)


class Limits(Model):
    field_bytes: Positive = 16 << 20
    columns: Positive = 10_000
    nesting: Positive = 64
    unpacked_bytes: Positive = 100 << 30


class Batch(Model):
    """How a topic is cut into deliveries."""

    #: The sensor lets this long pass between batches, unless a full one is waiting.
    seconds: Annotated[int, Field(ge=0, le=10**8)] = 60
    records: Positive = 1_000_000


class Source(Model):
    path: Text | None = None
    sql: Text | None = None
    control: Text | None = None
    ready: Text | None = None
    null_values: Texts = ()
    format: Literal["csv", "tsv", "json", "jsonl", "parquet", "arrow", "avro", "xlsx"] | None = None
    encoding: Text | None = None
    delimiter: Text | None = None
    decimal: Literal[".", ","] | None = None
    sheet: Text | None = None
    records: Text | None = None
    #: The header's line, or False when there is none. None has it looked for.
    header: Annotated[Literal[False] | int | None, BeforeValidator(_parse_header)] = added_in(2, None)
    #: How many rows at the end are not data.
    footer: Annotated[int, Field(ge=0, le=1000)] | None = added_in(2, None)
    limits: Limits = Field(default_factory=Limits)
    connection: ConnectionName | None = added_in(2, None)
    query: Text | None = added_in(2, None)
    cursor: QueryCursor | None = added_in(2, None)
    topic: Text | None = added_in(2, None)
    batch: Batch = added_in(2, Batch())
    registry: ConnectionName | None = added_in(2, None)
    dead_letter: Text | None = added_in(2, None)
    envelope: Literal["debezium"] | None = added_in(2, None)

    @property
    def kinds(self) -> list[str]:
        """The keys that it has of those that say where deliveries come from. A contract that loads has one at most."""
        return [key for key in ("path", "sql", "query", "topic") if getattr(self, key)]
