"""The bytes of keys and values to payloads: JSON, or Avro in the schema registry's wire format."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from gate_pipeline.contract.columns import Member
from gate_pipeline.contract.source import Source
from gate_pipeline.intake import arrays, jsontext
from gate_pipeline.intake.arrays import Ints, Mask
from gate_pipeline.intake.formats.avro_schema import SchemaError, parse_schema
from gate_pipeline.intake.formats.avro_values import AvroType
from gate_pipeline.intake.formats.message_files import FRAME_BYTES, WriterSchema
from gate_pipeline.intake.json_columns import Spans
from gate_pipeline.intake.members import members_of
from gate_pipeline.intake.messages.connect_schema import ConnectType
from gate_pipeline.intake.messages.payloads import AvroPayloads, JsonPayloads, Payloads, SetAside
from gate_pipeline.intake.names import NameMatcher

NO_SCHEMA = -1
_BEFORE_SCHEMA, _BEFORE_PAYLOAD = '{"schema":', ',"payload":'
#: Each takes a pass over the batch. Any further ones are unwrapped the slow way.
_MAX_COMPACT_SCHEMAS = 32
_WRAPPER = ("schema", "payload")


def schema_ids(values: pa.Array) -> Ints:
    """The schema that each value names, or NO_SCHEMA if it is not in the registry's wire format."""
    data, bounds = arrays.text_buffers(values)
    ids = np.full(len(values), NO_SCHEMA)
    framed = np.flatnonzero(np.diff(bounds) >= FRAME_BYTES)
    framed = framed[data[bounds[framed]] == 0]
    ids[framed] = data[bounds[framed, None] + np.arange(1, FRAME_BYTES)].view(">u4").ravel()
    return ids


def groups(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Each label, with the ascending positions that have it."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


class Decoder:
    def __init__(self, source: Source, schemas: Mapping[int, WriterSchema]) -> None:
        self._limits = source.limits
        self._unwraps = source.envelope is not None
        self._schemas = schemas
        self._parsed: dict[int, AvroType] = {}

    def decode(self, batch: pa.Array, at: Ints, set_aside: SetAside) -> Iterator[Payloads]:
        """The payloads of the values at those positions, none of which is null. The others are set aside."""
        too_long = arrays.byte_lengths(batch)[at] > self._limits.field_bytes
        set_aside(at[too_long], "has more bytes than source.limits.field_bytes allows")
        at = at[~too_long]
        for id_, where in groups(schema_ids(batch)[at]):
            positions = at[where]
            schema = self._schemas.get(id_)
            if id_ == NO_SCHEMA:
                yield from self._json(_take(batch, positions), positions, set_aside)
            elif schema is None:
                set_aside(positions, f"names schema {id_}, which was not found; check source.registry")
            elif schema.type == "JSON":
                texts = pc.binary_replace_slice(_take(batch, positions), 0, FRAME_BYTES, b"")
                yield from self._json(texts, positions, set_aside)
            elif schema.type == "AVRO":
                yield from self._avro(batch, positions, id_, set_aside)
            else:
                set_aside(positions, f"names schema {id_}, which is neither Avro nor JSON")

    def _avro(self, batch: pa.Array, at: Ints, id_: int, set_aside: SetAside) -> Iterator[Payloads]:
        if id_ not in self._parsed:
            schema = self._schemas[id_]
            try:
                self._parsed[id_] = parse_schema(schema.text, self._limits, schema.references)
            except SchemaError as error:
                set_aside(at, f"names schema {id_}, which {error}")
                return
        data, bounds = arrays.text_buffers(batch)
        values, good = self._parsed[id_].decode(data, bounds[at] + FRAME_BYTES, bounds[at + 1])
        set_aside(at[~good], f"is cut off, or is not Avro of schema {id_}")
        yield AvroPayloads(at, values).where(good)

    def _json(self, values: pa.Array, at: Ints, set_aside: SetAside) -> Iterator[Payloads]:
        invalid = arrays.not_utf8(values)
        set_aside(at[invalid], "is neither UTF-8 text nor in the schema registry's format")
        at = at[~invalid]
        texts = arrays.filter_by(values, ~invalid).view(pa.string())
        if self._unwraps:
            taken = yield from self._unwrap_compact(texts, at)
            texts, at = arrays.filter_by(texts, ~taken), at[~taken]
        texts = pc.utf8_trim(texts, jsontext.BLANKS + "\ufeff")
        good = np.ones(len(at), np.bool_)
        by_reason = defaultdict(list)
        for index, fault in jsontext.find_faults(texts, self._limits, records=True).items():
            good[index] = False
            by_reason[fault.reason].append(index)
        for reason, indices in by_reason.items():
            set_aside(at[indices], reason)
        payloads = JsonPayloads(at, Spans.of(texts)).where(good)
        yield from self._unwrap(payloads, set_aside) if self._unwraps else [payloads]

    def _unwrap_compact(self, texts: pa.Array, at: Ints) -> Generator[Payloads, None, Mask]:
        """Unwrap what is written as Kafka Connect writes it, checking each schema once. Returns which texts were.

        A schema is most of its message. If it and the payload are both valid, so is the whole.
        """
        taken = np.zeros(len(at), np.bool_)
        data, bounds = arrays.text_buffers(texts)
        untried = arrays.to_mask(pc.starts_with(texts, _BEFORE_SCHEMA)) & arrays.to_mask(pc.ends_with(texts, "}"))
        for _ in range(_MAX_COMPACT_SCHEMAS):
            if not untried.any():
                break
            start, found, _ = texts[int(untried.argmax())].as_py().partition(_BEFORE_PAYLOAD)
            if not found:
                untried[untried.argmax()] = False
                continue
            where = np.flatnonzero(untried & arrays.to_mask(pc.starts_with(texts, start + found)))
            untried[where] = False
            text = start.removeprefix(_BEFORE_SCHEMA)
            if not jsontext.find_fault(text, self._limits) and (schema := _connect_type(text)):
                payloads = arrays.substrings(data, bounds[where] + len((start + found).encode()), bounds[where + 1] - 1)
                payloads = pc.ascii_trim(payloads, jsontext.BLANKS)
                good = np.ones(len(where), np.bool_)
                good[list(jsontext.find_faults(payloads, self._limits, records=True))] = False
                taken[where[good]] = True
                yield JsonPayloads(at[where], Spans.of(payloads), schema).where(good)
        return taken

    def _unwrap(self, payloads: JsonPayloads, set_aside: SetAside) -> Iterator[Payloads]:
        """Take the payload out of each object that has the members `schema` and `payload`."""
        named = arrays.to_mask(pc.match_substring_regex(payloads.texts(), r'"payload"\s*:'))
        suspects = payloads.where(named & payloads.objects())
        wrapped = np.zeros(len(suspects.at), np.bool_)
        if len(wrapped):
            members = members_of(suspects.texts(), NameMatcher([Member(name=name, type="object") for name in _WRAPPER]))
            schemas, inner = (JsonPayloads(suspects.at, members.column(members.declared.get(n))) for n in _WRAPPER)
            wrapped = (schemas.spans.first_bytes > 0) & (inner.spans.first_bytes > 0) & ~members.repeated
            texts = schemas.where(wrapped).texts().dictionary_encode()
            inner = inner.where(wrapped)
            for index, chosen in groups(arrays.to_ints(texts.indices)):
                text = texts.dictionary[index].as_py()
                group = inner.of(inner.at[chosen])
                if (schema := _connect_type(text)) or text == "null":
                    yield JsonPayloads(group.at, group.spans, schema)
                else:
                    set_aside(group.at, "has a schema that is not Kafka Connect's")
        yield payloads.where(~np.isin(payloads.at, suspects.at[wrapped]))


def _connect_type(text: str) -> ConnectType | None:
    try:
        return ConnectType.model_validate_json(text)
    except ValidationError:
        return None


def _take(values: pa.Array, positions: Ints) -> pa.Array:
    """The values at ascending positions, with no copy if those are all."""
    return values if len(positions) == len(values) else arrays.take(values, positions)
