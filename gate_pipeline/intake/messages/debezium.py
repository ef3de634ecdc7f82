"""Debezium's change events: which row each is about, and what happened to it."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract.columns import Member
from gate_pipeline.contract.message_columns import SOURCE_PREFIX
from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Ints, Mask
from gate_pipeline.intake.messages.payloads import Fields, HasRoom, Payloads, SetAside
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.table import raw_text

#: Create, update, snapshot read, delete and truncate.
OPERATIONS = ("c", "u", "r", "d", "t")
DELETE, TRUNCATE = OPERATIONS.index("d"), OPERATIONS.index("t")
UNAVAILABLE = (
    "lacks its value of {}, which PostgreSQL did not log as it had not changed; set REPLICA IDENTITY FULL on the table"
)
_NO_EVENT = "is not a change event, which has an op of c, u, r, d or t; if events are flattened, remove source.envelope"
_NO_ROW = "has no object under 'after'"
_PLACEHOLDER = b"__debezium_unavailable_value"


@dataclass(frozen=True)
class Changes:
    """Events of one kind."""

    at: Ints
    #: The place in OPERATIONS of each.
    operations: Ints
    #: The rows as objects. None for truncates, and for deletes that have only their message's key.
    rows: Payloads | None
    #: By declared column, the fields of the `source` block, for these events or more.
    source: dict[str, Payloads]


class Envelope:
    def __init__(self, source_columns: Sequence[str], has_room: HasRoom) -> None:
        self._parts = NameMatcher([Member(name=name, type="object") for name in ("op", "before", "after", "source")])
        self._source_columns = {name[len(SOURCE_PREFIX) :]: name for name in source_columns}
        self._source_names = NameMatcher([Member(name=name, type="object") for name in self._source_columns if name])
        self._has_room = has_room

    def changes(self, events: Payloads, set_aside: SetAside) -> Iterator[Changes]:
        """Take apart events, which are all objects."""
        for parts in events.fields(self._parts, self._has_room, set_aside, _NO_EVENT):
            if "op" not in parts.declared:
                set_aside(parts.at, _NO_EVENT)
                continue
            sent = raw_text(parts.declared["op"].column())
            places = pc.index_in(sent, arrays.from_strings(OPERATIONS))
            operations = np.where(arrays.not_null(places), arrays.to_ints(places), -1)
            set_aside(parts.at[operations < 0], _NO_EVENT)
            for at, source in self._sources(parts, parts.at[operations >= 0], set_aside):
                yield from _by_kind(parts, np.where(np.isin(parts.at, at), operations, -1), source, set_aside)

    def _sources(self, parts: Fields, at: Ints, set_aside: SetAside) -> Iterator[tuple[Ints, dict[str, Payloads]]]:
        if not (self._source_columns and "source" in parts.declared):
            yield at, {}
            return
        blocks = parts.declared["source"].of(at)
        objects = blocks.objects()
        yield at[~objects], {}
        for found in blocks.where(objects).fields(self._source_names, self._has_room, set_aside, ""):
            yield found.at, {self._source_columns[name]: values for name, values in found.declared.items()}


def _by_kind(parts: Fields, operations: Ints, source: dict[str, Payloads], set_aside: SetAside) -> Iterator[Changes]:
    def has(name: str) -> Mask:
        return parts.declared[name].objects() if name in parts.declared else np.zeros(len(parts.at), np.bool_)

    writes = (operations >= 0) & (operations < DELETE)
    deletes = operations == DELETE
    set_aside(parts.at[writes & ~has("after")], _NO_ROW)
    for chosen, image in (
        (writes & has("after"), "after"),
        (deletes & has("before"), "before"),
        (deletes & ~has("before"), None),
        (operations == TRUNCATE, None),
    ):
        if chosen.any():
            rows = parts.declared[image].where(chosen) if image else None
            yield Changes(parts.at[chosen], operations[chosen], rows, source)


def _placeholder_pattern() -> str:
    """What Debezium sends for text, bytes, a UUID, and a list or map of any of them or of integers."""
    name_based = UUID(bytes=hashlib.md5(_PLACEHOLDER, usedforsecurity=False).digest(), version=3)
    forms = (_PLACEHOLDER.decode(), base64.b64encode(_PLACEHOLDER).decode(), _PLACEHOLDER.hex(), str(name_based))
    single = "|".join(forms)
    integers = r"\s*,\s*".join(map(str, _PLACEHOLDER))
    return rf'{single}|[\[{{]\s*"(?:{single})"\s*(?:\]|:.*\}})|\[\s*{integers}\s*\]'


_PLACEHOLDER_PATTERN = _placeholder_pattern()


def is_unavailable(text: pa.Array) -> Mask:
    """Which values are the placeholder for a large value that an update left as it was."""
    long_enough = arrays.byte_lengths(text) >= len(_PLACEHOLDER)
    return arrays.matches(text, _PLACEHOLDER_PATTERN) if long_enough.any() else long_enough
