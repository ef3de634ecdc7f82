"""A landed file of messages. One that cannot be read becomes a row of nulls that says why, and hides no other."""

import base64
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.contract import message_columns
from gate_pipeline.contract.message_columns import KEY, OFFSET, OPERATION, PARTITION, SOURCE_PREFIX, TIMESTAMP
from gate_pipeline.contract.rules import placing_columns
from gate_pipeline.contract.types import NESTED
from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import Ints
from gate_pipeline.intake.batches import BASE64, MISTYPED, WHOLE_MESSAGE, TypedBatch, message_place
from gate_pipeline.intake.flaws import MAX_FLAWS, Unreadable, parsing
from gate_pipeline.intake.formats.message_files import MessageFile, Summary
from gate_pipeline.intake.messages import debezium
from gate_pipeline.intake.messages.decoder import NO_SCHEMA, Decoder, schema_ids
from gate_pipeline.intake.messages.payloads import Payloads, SetAside
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import RawColumn, TableReader, raw_text
from gate_pipeline.intake.values.cells import Cells, Kind

_LABEL = "file of messages"
_PLACES = {PARTITION: "partition", OFFSET: "offset", TIMESTAMP: "timestamp"}
#: The types of the columns that can hold Debezium's placeholder without failing.
_LARGE_KINDS = {"string", "binary", "fixed", "object", "uuid", *NESTED}


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    with source.open_seekable() as stream:
        with parsing(_LABEL):
            file = MessageFile(stream)
        summary = file.summary
        table.findings.detected |= {"topic": summary.topic, "messages": str(summary.messages)}
        if summary.ranges:
            spans = (f"[{each.partition}] {each.start} up to {each.end}" for each in summary.ranges)
            table.findings.detected["offsets"] = ", ".join(spans)
        if summary.recreated or summary.truncated:
            table.findings.detected["offsets_reused"] = "true"
        table.findings.lost = summary.losses()
        topic = _Topic(table, summary)
        count = 0
        for messages in _checked(file.batches()):
            table.add_unpacked(messages.nbytes)
            yield from _BatchReader(topic, messages, count + 1).read()
            count += len(messages)
    if count != summary.messages:
        raise Unreadable(f"The {_LABEL} promises {summary.messages:,} and holds {count:,}. Fetch it again.")


def _checked(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with parsing(_LABEL):
        yield from batches


class _Topic:
    """How the contract reads every message."""

    def __init__(self, table: TableReader, summary: Summary) -> None:
        contract = table.contract
        self.table = table
        self.name = summary.topic
        self.decoder = Decoder(contract.source, summary.schemas)
        envelope = contract.source.envelope
        #: By their names in lower case, the declared columns that are no fields of the value.
        self.own = {
            name.lower(): name
            for name in table.columns
            if name.lower() == KEY or message_columns.is_metadata(name, envelope)
        }
        # Names match in any spacing, so a value's `timestamp` would otherwise be taken for `_timestamp`.
        fields = [column for column in contract.columns if column.name.lower() not in self.own]
        self.names = NameMatcher(fields)
        self.has_fields = bool(fields)
        source_columns = [name for key, name in self.own.items() if key.startswith(SOURCE_PREFIX)]
        self.envelope = None
        if envelope:
            self.envelope = debezium.Envelope(source_columns, lambda names: len(names) <= table.limits.columns)
        self.merges = contract.delivery.merges
        self.placing = placing_columns(contract)
        #: The columns of `delivery.key` that a delete must find in its message's key.
        self.key_fields = [
            column.name for column in fields if column.name.lower() in map(str.lower, contract.delivery.key or ())
        ]
        self.tombstones_have_sequence = (contract.delivery.sequence or "").lower() in _PLACES
        # A batch ends anywhere, so a lacking field must fail its own row and not all that came with it.
        table.never_absent = set(table.columns)
        self.always_present = {column.name for column in contract.columns if column.required} | set(self.own.values())


class _BatchReader:
    """Reads one record batch. Each of its messages ends as a row, as set aside, or in a count of the evidence."""

    def __init__(self, topic: _Topic, messages: pa.RecordBatch, first_line: int) -> None:
        self._topic = topic
        self._table = topic.table
        self._messages = messages
        self._first_line = first_line
        self._reasons: list[str] = []
        #: For each message, the place in `_reasons` of why it is set aside, or -1.
        self._set_aside_for = np.full(len(messages), -1)
        #: For each message, its place in `debezium.OPERATIONS`, or -1.
        self._operations = np.full(len(messages), -1)
        self._keys: RawColumn | None = None

    def read(self) -> Iterator[TypedBatch]:
        topic, values = self._topic, self._messages["value"]
        if KEY in topic.own:
            self._keys = self._read_keys()
        has_value = arrays.not_null(values)
        pending = self._set_aside_for < 0
        for payloads in topic.decoder.decode(values, np.flatnonzero(has_value & pending), self._set_aside):
            is_object = payloads.objects()
            self._set_aside(payloads.at[~is_object], "is not an object or a record")
            objects = payloads.where(is_object)
            if topic.envelope:
                for changes in topic.envelope.changes(objects, self._set_aside):
                    yield from self._read_changes(changes)
            else:
                yield from self._read_rows(objects, {})
        yield from self._read_tombstones(np.flatnonzero(~has_value & pending))
        yield from self._unreadable_rows()

    def _set_aside(self, at: Ints, reason: str) -> None:
        if len(at):
            self._set_aside_for[at] = len(self._reasons)
            self._reasons.append(reason)

    def _read_keys(self) -> RawColumn:
        """The column `_key`: the bytes, or else text that may stand for any type."""
        keys = self._messages["key"]
        too_long = arrays.byte_lengths(keys) > self._table.limits.field_bytes
        set_aside = _about_key(self._set_aside, f"; declare {KEY} as binary")
        self._set_aside(np.flatnonzero(too_long), "has a key of more bytes than source.limits.field_bytes allows")
        if self._table.columns[self._topic.own[KEY]].kind in ("binary", "fixed"):
            return keys
        plain = np.flatnonzero(arrays.not_null(keys) & ~too_long)
        # Kafka Connect's JSON converter writes a key's schema too, which changes while the key does not.
        wrapped = arrays.to_mask(pc.starts_with(keys, "{")) & (self._topic.envelope is not None)
        encoded = ((schema_ids(keys) != NO_SCHEMA) | wrapped)[plain]
        parts = [self._key_texts(plain[~encoded], set_aside)]
        parts += [
            (each.at, raw_text(each.column())) for each in self._topic.decoder.decode(keys, plain[encoded], set_aside)
        ]
        return Cells(arrays.scatter(len(keys), pa.string(), parts), Kind.TEXT)

    def _key_texts(self, at: Ints, set_aside: SetAside) -> tuple[Ints, pa.Array]:
        keys = arrays.take(self._messages["key"], at)
        invalid = arrays.not_utf8(keys)
        set_aside(at[invalid], "is not UTF-8 text")
        return at[~invalid], arrays.filter_by(keys, ~invalid).view(pa.string())

    def _read_changes(self, changes: debezium.Changes) -> Iterator[TypedBatch]:
        self._operations[changes.at] = changes.operations
        if changes.rows:
            yield from self._read_rows(changes.rows, changes.source)
        elif changes.operations[0] == debezium.DELETE:
            yield from self._read_deletes_by_key(changes.at, changes.source, self._set_aside)
        else:
            self._table.add_count("truncates", len(changes.at))
            first = self._messages.select(["partition", "offset"]).slice(changes.at[0], 1).to_pylist()[0]
            place = message_place(self._topic.name, first["partition"], first["offset"])
            self._table.findings.detected.setdefault("first_truncate", place)

    def _read_rows(self, objects: Payloads, source: dict[str, Payloads]) -> Iterator[TypedBatch]:
        topic, table = self._topic, self._table
        unknown = ""
        if topic.has_fields:
            advice = "" if topic.envelope else " (or, in the contract, set source.envelope if it is a change event)"
            unknown = f"has none of the declared columns{advice}"
        for fields in objects.fields(topic.names, table.has_room_for, self._set_aside, unknown):
            declared, undeclared = fields.declared, fields.undeclared
            if self._operations[fields.at[0]] != debezium.DELETE:
                table.never_absent = topic.always_present
            elif topic.merges:  # The rest of a deleted row is never served, and may be only filler.
                declared = {name: values for name, values in declared.items() if name.lower() in topic.placing}
                undeclared = {}
            columns = {name: values.column() for name, values in declared.items()}
            at = self._without_placeholders(fields.at, columns) if topic.envelope else fields.at
            if len(at) < len(fields.at):
                columns = {name: values.of(at).column() for name, values in declared.items()}
            others = {name: values.of(at).column() for name, values in undeclared.items()}
            yield from self._typed(at, columns, others, source, objects.lacks_schema)

    def _without_placeholders(self, at: Ints, columns: dict[str, RawColumn]) -> Ints:
        for name, sent in columns.items():
            if self._table.columns[name].kind in _LARGE_KINDS:
                self._set_aside(at[debezium.is_unavailable(raw_text(sent))], debezium.UNAVAILABLE.format(name))
        return at[self._set_aside_for[at] < 0]

    def _read_tombstones(self, at: Ints) -> Iterator[TypedBatch]:
        topic = self._topic
        self._table.add_count("tombstones", len(at))
        self._operations[at] = debezium.DELETE

        def leave_out(positions: Ints, reason: str) -> None:
            self._table.add_count("tombstones_left_out", len(positions))

        if topic.envelope:
            # The delete came just before, but compaction may have left only its tombstone.
            if topic.tombstones_have_sequence:
                yield from self._read_deletes_by_key(at, {}, leave_out)
            else:
                leave_out(at, "")
        elif OPERATION not in topic.own:
            leave_out(at, "")
        elif topic.merges and not topic.tombstones_have_sequence:
            self._set_aside(at, f"is a tombstone, which has no sequence; set delivery.sequence to {OFFSET}")
        else:
            yield from self._read_deletes_by_key(at, {}, self._set_aside)

    def _read_deletes_by_key(self, at: Ints, source: dict[str, Payloads], set_aside: SetAside) -> Iterator[TypedBatch]:
        """Rows of nothing but what their messages' keys hold."""
        topic, keys = self._topic, self._messages["key"]
        has_key = arrays.not_null(keys)[at]
        set_aside(at[~has_key], "is a delete with no key")
        at = at[has_key]
        if not len(at):
            return
        if not topic.key_fields and (topic.merges or not topic.envelope):
            yield from self._typed(at, {}, {}, source)
            return
        key_faults = _about_key(set_aside)
        is_json = arrays.to_mask(pc.match_substring_regex(keys, r'^\s*["{]'))
        encoded = ((schema_ids(keys) != NO_SCHEMA) | is_json)[at]
        too_long = arrays.byte_lengths(keys)[at] > self._table.limits.field_bytes
        encoded |= too_long  # The decoder sets those aside.
        plain, texts = self._key_texts(at[~encoded], key_faults)
        yield from self._deletes_by_value(plain, Cells(texts, Kind.TEXT), source, key_faults)
        for decoded in topic.decoder.decode(keys, at[encoded], key_faults):
            objects = decoded.objects()
            single = decoded.where(~objects)
            yield from self._deletes_by_value(single.at, single.column(), source, key_faults, decoded.lacks_schema)
            for fields in decoded.where(objects).fields(topic.names, self._table.has_room_for, key_faults, ""):
                complete = np.ones(len(fields.at), np.bool_)
                for name in topic.key_fields:
                    complete &= name in fields.declared and arrays.not_null(raw_text(fields.declared[name].column()))
                key_faults(fields.at[~complete], "lacks a column of delivery.key")
                columns = {name: values.where(complete).column() for name, values in fields.declared.items()}
                yield from self._typed(fields.at[complete], columns, {}, source, decoded.lacks_schema)

    def _deletes_by_value(
        self, at: Ints, values: RawColumn, source: dict[str, Payloads], set_aside: SetAside, lacks_schema: bool = False
    ) -> Iterator[TypedBatch]:
        """Deletes whose keys are single values, which can stand for one column."""
        names = self._topic.key_fields
        if len(names) > 1:
            set_aside(at, "is one value, while delivery.key has several columns")
        else:
            yield from self._typed(at, dict.fromkeys(names, values), {}, source, lacks_schema)

    def _typed(
        self,
        at: Ints,
        declared: dict[str, RawColumn],
        undeclared: dict[str, RawColumn],
        source: dict[str, Payloads],
        lacks_schema: bool = False,
    ) -> Iterator[TypedBatch]:
        if not len(at):
            return
        own = self._topic.own
        declared = declared | {name: values.of(at).column() for name, values in source.items()}
        if OPERATION in own:
            operations = self._operations[at]
            places = arrays.from_numpy(operations, operations >= 0)
            declared[own[OPERATION]] = arrays.from_strings(debezium.OPERATIONS).take(places)
        if isinstance(self._keys, Cells):
            declared[own[KEY]] = Cells(arrays.take(self._keys.text, at), Kind.TEXT)
        elif self._keys is not None:
            declared[own[KEY]] = arrays.take(self._keys, at)
        self._table.lacks_connect_schema = lacks_schema and self._topic.envelope is not None
        yield from self._with_places(at, declared, undeclared)

    def _with_places(
        self, at: Ints, declared: dict[str, RawColumn], undeclared: dict[str, RawColumn]
    ) -> Iterator[TypedBatch]:
        own, messages = self._topic.own, self._messages
        places = {own[key]: arrays.take(messages[name], at) for key, name in _PLACES.items() if key in own}
        for batch in self._table.batches_by_name(declared | places, undeclared, at + self._first_line):
            yield replace(batch, offsets=messages.select(["partition", "offset"]).take(self._positions(batch)))

    def _positions(self, batch: TypedBatch) -> pa.Array:
        return arrays.from_numpy(arrays.to_ints(batch.lines) - self._first_line)

    def _unreadable_rows(self) -> Iterator[TypedBatch]:
        at = np.flatnonzero(self._set_aside_for >= 0)
        if not len(at):
            return
        if not self._table.contract.source.topic:  # Only a topic's contract has the rule that sets them aside.
            for position in at[: MAX_FLAWS + 1]:
                reason = self._reasons[self._set_aside_for[position]]
                self._table.add_broken(f"This message {reason}.", position + self._first_line)
            return
        reasons = arrays.take(arrays.from_strings(self._reasons), self._set_aside_for.clip(0))
        for batch in self._with_places(at, {}, {}):
            positions = self._positions(batch)
            sent = pa.array(map(_shown_bytes, self._messages["value"].take(positions).to_pylist()), pa.string())
            faults = pa.StructArray.from_arrays([sent, reasons.take(positions)], type=MISTYPED)
            yield replace(batch, mistyped={**batch.mistyped, WHOLE_MESSAGE: faults})


def _about_key(set_aside: SetAside, advice: str = "") -> SetAside:
    return lambda at, reason: set_aside(at, f"has a key that {reason}{advice}")


def _shown_bytes(value: bytes | None) -> str | None:
    """A value as its own text if that can be shown, and otherwise in base64."""
    if value is None:
        return None
    text = value.decode(errors="replace")
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f\ufffd]", text) or text.startswith(BASE64):
        return BASE64 + base64.b64encode(value).decode()
    return text
