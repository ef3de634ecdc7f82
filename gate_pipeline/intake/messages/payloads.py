"""The decoded keys or values of some messages. JSON and Avro are taken apart in the same way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa

from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Ints, Mask
from gate_pipeline.intake.json_columns import Spans
from gate_pipeline.intake.members import members_of
from gate_pipeline.intake.messages.connect_schema import ConnectType, decode_logical_types
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.table import MAX_CELLS, RawColumn
from gate_pipeline.intake.values.arrow_text import struct_fields
from gate_pipeline.intake.values.cells import Cells

#: Takes the positions of messages that cannot be read, and why: the end of a sentence that quotes no value.
SetAside: TypeAlias = Callable[[Ints, str], None]
#: Whether there is room for columns of these undeclared names.
HasRoom: TypeAlias = Callable[[Collection[str]], bool]

_REPEATED = "has the same key twice, or two keys for one column"
_TOO_WIDE = "brings more keys than source.limits.columns allows"


@dataclass(frozen=True)
class Fields:
    """The members of some objects."""

    at: Ints
    declared: dict[str, "Payloads"]
    undeclared: dict[str, "Payloads"]


@dataclass(frozen=True)
class Payloads(ABC):
    """One value for each of some messages."""

    #: The messages' positions in their batch, ascending.
    at: Ints

    @property
    def lacks_schema(self) -> bool:
        return False

    @abstractmethod
    def where(self, wanted: Mask) -> Self: ...

    @abstractmethod
    def objects(self) -> Mask:
        """Which of the values are objects."""

    @abstractmethod
    def column(self) -> RawColumn: ...

    @abstractmethod
    def fields(self, names: NameMatcher, has_room: HasRoom, set_aside: SetAside, unknown: str) -> Iterator[Fields]:
        """Take apart values that are all objects. One with none of the names is set aside if `unknown` says why."""

    def of(self, positions: Ints) -> Self:
        """The values of those of its messages."""
        return self if len(positions) == len(self.at) else self.where(np.isin(self.at, positions))


@dataclass(frozen=True)
class JsonPayloads(Payloads):
    #: Valid JSON, or nothing where an object lacks the member.
    spans: Spans
    #: What Kafka Connect wrote beside the values.
    schema: ConnectType | None = None

    @property
    def lacks_schema(self) -> bool:
        return self.schema is None

    def where(self, wanted: Mask) -> Self:
        spans = self.spans
        kept = Spans(spans.data, spans.starts[wanted], spans.ends[wanted], spans.first_bytes[wanted])
        return type(self)(self.at[wanted], kept, self.schema)

    def objects(self) -> Mask:
        return np.equal(self.spans.first_bytes, ord("{"))

    def texts(self) -> pa.Array:
        return arrays.substrings(self.spans.data, self.spans.starts, self.spans.ends)

    def column(self) -> RawColumn:
        cells = Cells.from_spans(self.spans)
        return decode_logical_types(cells, self.schema) if self.schema else cells

    def fields(self, names: NameMatcher, has_room: HasRoom, set_aside: SetAside, unknown: str) -> Iterator[Fields]:
        size = len(self.at)
        if not size:
            return
        members = members_of(self.texts(), names)
        fits = has_room(members.undeclared)
        if size == 1 and not fits:
            set_aside(self.at, _TOO_WIDE)
            return
        if size > 1 and (not fits or members.width * size > MAX_CELLS):
            first_half = np.arange(size) < size // 2
            for half in (first_half, ~first_half):
                yield from self.where(half).fields(names, has_room, set_aside, unknown)
            return
        declared = {name: members.column(slot) for name, slot in members.declared.items()}
        strangers = np.full(size, bool(unknown))
        for spans in declared.values():
            strangers &= spans.first_bytes == 0
        if (bad := strangers | members.repeated).any():
            set_aside(self.at[members.repeated], _REPEATED)
            set_aside(self.at[strangers], unknown)
            yield from self.where(~bad).fields(names, has_room, set_aside, unknown)
            return
        types = (
            {names.declared(field.field) or field.field: field for field in self.schema.fields} if self.schema else {}
        )
        undeclared = {name: members.column(slot) for name, slot in members.undeclared.items()}
        yield Fields(
            self.at,
            {name: JsonPayloads(self.at, spans, types.get(name)) for name, spans in declared.items()},
            {name: JsonPayloads(self.at, spans) for name, spans in undeclared.items()},
        )


@dataclass(frozen=True)
class AvroPayloads(Payloads):
    values: pa.Array

    def where(self, wanted: Mask) -> Self:
        return type(self)(self.at[wanted], arrays.filter_by(self.values, wanted))

    def objects(self) -> Mask:
        return arrays.not_null(self.values) & isinstance(self.values, pa.StructArray)

    def column(self) -> RawColumn:
        return self.values

    def fields(self, names: NameMatcher, has_room: HasRoom, set_aside: SetAside, unknown: str) -> Iterator[Fields]:
        if not len(self.at):
            return
        found = Fields(self.at, {}, {})
        for sent, values in zip(self.values.type.names, struct_fields(self.values), strict=True):
            name = names.declared(sent)
            (found.declared if name else found.undeclared)[name or sent] = AvroPayloads(self.at, values)
        if len(found.declared) + len(found.undeclared) < self.values.type.num_fields:
            set_aside(self.at, _REPEATED)
        elif unknown and not found.declared:
            set_aside(self.at, unknown)
        elif not has_room(found.undeclared):
            set_aside(self.at, _TOO_WIDE)
        else:
            yield found
