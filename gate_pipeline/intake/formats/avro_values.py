"""Avro's binary encoding to Arrow.

Many values are read in step, one field of all of them at a time. Bytes that no writer could have written fail their
value. fastavro would read several of them as data, such as a negative union index, and is much slower.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Bytes, Ints, Mask
from gate_pipeline.intake.values.logical_types import union_of, with_logical_type

#: What `skip` and `read_long` raise for bytes that are cut off or corrupt.
CORRUPT = (IndexError, ValueError)


@dataclass
class Cursors:
    """A position in each of several values, which lie in order in `data`. One that has failed is past its end."""

    data: Bytes
    at: Ints
    ends: Ints

    def fail(self, where: Mask | Ints) -> None:
        self.at[where] = self.ends[where] + 1

    def next_bytes(self) -> Bytes:
        found = self.data.take(self.at, mode="clip")
        self.at += 1
        return found

    def longs(self) -> Ints:
        byte = self.next_bytes()
        zigzag = (byte & 0x7F).astype(np.uint64)
        more = np.flatnonzero(byte > 0x7F)
        for shift in range(7, 64, 7):
            if not len(more):
                break
            byte = self.data.take(self.at[more], mode="clip")
            self.at[more] += 1
            zigzag[more] |= (byte & 0x7F).astype(np.uint64) << np.uint64(shift)
            more = more[byte > (1 if shift == 63 else 0x7F)]
        self.fail(more)
        return (zigzag >> np.uint64(1)).view(np.int64) ^ -(zigzag & np.uint64(1)).view(np.int64)

    def indices(self, count: int) -> Ints:
        """The choice of a union's branch or an enum's symbol."""
        chosen = self.longs()
        wrong = (chosen < 0) | (chosen >= count)
        self.fail(wrong)
        return np.where(wrong, 0, chosen)

    def binaries(self, lengths: Ints) -> pa.Array:
        wrong = (lengths < 0) | (lengths > self.ends - self.at)
        starts = np.minimum(self.at, self.ends)
        self.at = starts + np.where(wrong, 0, lengths)
        found = arrays.substrings(self.data, starts, self.at).view(pa.binary())
        self.fail(wrong)
        return found


def read_long(data: bytes, at: int) -> tuple[int, int]:
    """One number, and the position after it."""
    zigzag = 0
    for shift in range(0, 64, 7):
        byte = data[at]
        at += 1
        zigzag |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1), at
    raise ValueError("The number is too long.")


class AvroType(ABC):
    @property
    def width(self) -> int:
        """How many arrays have an entry for each value."""
        return 1

    @abstractmethod
    def read(self, cursors: Cursors) -> pa.Array:
        """The value at each cursor, which moves past it."""

    @abstractmethod
    def skip(self, data: bytes, at: int) -> int:
        """The position after one value. That finds where the items of a list, or the records of a file, begin."""

    def decode(self, data: Bytes, starts: Ints, ends: Ints) -> tuple[pa.Array, Mask]:
        """The value between each start and its end, and whether it is really one, with no byte left over."""
        cursors = Cursors(data if len(data) else np.zeros(1, np.uint8), starts.copy(), ends)
        values = self.read(cursors)
        return values, cursors.at == ends

    def end_of_item(self, data: bytes, at: int) -> int:
        """The position after one of a counted run of values."""
        end = self.skip(data, at)
        if not at < end <= len(data):  # Values of no bytes could go on for ever.
            raise ValueError("The value is empty or cut off.")
        return end


class Null(AvroType):
    def read(self, cursors: Cursors) -> pa.Array:
        return pa.nulls(len(cursors.at))

    def skip(self, data: bytes, at: int) -> int:
        return at


class Boolean(AvroType):
    def read(self, cursors: Cursors) -> pa.Array:
        values = cursors.next_bytes()
        cursors.fail(values > 1)
        return arrays.from_numpy(values == 1)

    def skip(self, data: bytes, at: int) -> int:
        return at + 1


@dataclass
class Integer(AvroType):
    bits: int

    def read(self, cursors: Cursors) -> pa.Array:
        values = cursors.longs()
        if self.bits == 32:
            cursors.fail(values != values.astype(np.int32))
        return arrays.from_numpy(values)

    def skip(self, data: bytes, at: int) -> int:
        while data[at] > 0x7F:
            at += 1
        return at + 1


@dataclass
class Float(AvroType):
    size: int

    def read(self, cursors: Cursors) -> pa.Array:
        values = cursors.data.take(cursors.at[:, None] + np.arange(self.size), mode="clip")
        cursors.at += self.size
        return arrays.from_numpy(values.view(f"<f{self.size}").ravel())

    def skip(self, data: bytes, at: int) -> int:
        return at + self.size


@dataclass
class Fixed(AvroType):
    size: int

    def read(self, cursors: Cursors) -> pa.Array:
        return cursors.binaries(np.full(len(cursors.at), self.size))

    def skip(self, data: bytes, at: int) -> int:
        return at + self.size


class Binary(AvroType):
    def read(self, cursors: Cursors) -> pa.Array:
        return cursors.binaries(cursors.longs())

    def skip(self, data: bytes, at: int) -> int:
        if not data[at] & 0x81:  # A length of one byte, as most are.
            return at + 1 + (data[at] >> 1)
        length, at = read_long(data, at)
        if length < 0:
            raise ValueError("The length is negative.")
        return at + length


class String(Binary):
    def read(self, cursors: Cursors) -> pa.Array:
        values = super().read(cursors)
        invalid = arrays.not_utf8(values)
        cursors.fail(invalid)
        return arrays.null_where(values, invalid).view(pa.string())


@dataclass
class Enum(AvroType):
    symbols: pa.Array

    def read(self, cursors: Cursors) -> pa.Array:
        return arrays.take(self.symbols, cursors.indices(len(self.symbols)))

    def skip(self, data: bytes, at: int) -> int:
        return read_long(data, at)[1]


@dataclass
class Record(AvroType):
    fields: dict[str, AvroType]

    @property
    def width(self) -> int:
        return 1 + sum(field.width for field in self.fields.values())

    def read(self, cursors: Cursors) -> pa.Array:
        if not self.fields:
            return pa.array([{}] * len(cursors.at), pa.struct([]))
        return pa.StructArray.from_arrays([field.read(cursors) for field in self.fields.values()], list(self.fields))

    def skip(self, data: bytes, at: int) -> int:
        for field in self.fields.values():
            at = field.skip(data, at)
        return at


@dataclass
class Union(AvroType):
    branches: Sequence[AvroType]

    @property
    def width(self) -> int:
        return max(branch.width for branch in self.branches)

    def read(self, cursors: Cursors) -> pa.Array:
        size = len(cursors.at)
        chosen = cursors.indices(len(self.branches))
        parts = []
        for index, branch in enumerate(self.branches):
            where = np.flatnonzero(chosen == index)
            theirs = Cursors(cursors.data, cursors.at[where], cursors.ends[where])
            parts.append((where, branch.read(theirs)))
            cursors.at[where] = theirs.at
        others = [part for part, branch in zip(parts, self.branches, strict=True) if not isinstance(branch, Null)]
        return arrays.scatter(size, others[0][1].type, others) if len(others) == 1 else union_of(size, parts)

    def skip(self, data: bytes, at: int) -> int:
        index, at = read_long(data, at)
        return self.branches[index].skip(data, at)


@dataclass
class List(AvroType):
    items: AvroType

    def read(self, cursors: Cursors) -> pa.Array:
        items, counts = self._read_items(cursors)
        return pa.ListArray.from_arrays(arrays.list_offsets(counts), items)

    def skip(self, data: bytes, at: int) -> int:
        return self._walk(data, at, [], [])

    def _read_items(self, cursors: Cursors) -> tuple[pa.Array, Ints]:
        """The items of all the lists, read in step once it is known where each lies, and how many each list has."""
        origins = cursors.at.copy()
        counts = np.zeros(len(origins), np.int64)
        starts: list[int] = []
        ends: list[int] = []
        for index, (at, end) in enumerate(zip(origins.tolist(), cursors.ends.tolist(), strict=True)):
            before = len(starts)
            try:
                cursors.at[index] = at + self._walk(cursors.data[at:end].tobytes(), 0, starts, ends)
            except CORRUPT:
                cursors.at[index] = end + 1
                del starts[before:], ends[before:]
            counts[index] = len(starts) - before
        owners = np.repeat(np.arange(len(counts)), counts)
        bounds = np.array([starts, ends], np.int64) + origins[owners]
        items, good = self.items.decode(cursors.data, bounds[0], bounds[1])
        cursors.fail(owners[~good])
        return items, counts

    def _walk(self, data: bytes, at: int, starts: list[int], ends: list[int]) -> int:
        count, at = read_long(data, at)
        while count:
            if count < 0:  # Then the block's size follows.
                at = read_long(data, at)[1]
            for _ in range(abs(count)):
                starts.append(at)
                at = self.items.end_of_item(data, at)
                ends.append(at)
            count, at = read_long(data, at)
        return at


class Map(List):
    def __init__(self, values: AvroType) -> None:
        super().__init__(Record({"key": String(), "value": values}))

    def read(self, cursors: Cursors) -> pa.Array:
        entries, counts = self._read_items(cursors)
        keys, values = entries.flatten()
        # A key is null only in a value that has failed.
        keys = keys.fill_null("") if keys.null_count else keys
        return pa.MapArray.from_arrays(arrays.list_offsets(counts), keys, values)


@dataclass
class Logical(AvroType):
    stored: AvroType
    name: str
    scale: int
    precision: int

    @property
    def width(self) -> int:
        return self.stored.width

    def read(self, cursors: Cursors) -> pa.Array:
        return with_logical_type(self.stored.read(cursors), self.name, self.scale, self.precision)

    def skip(self, data: bytes, at: int) -> int:
        return self.stored.skip(data, at)
