"""What every value of a column has in common, gathered a batch at a time in bounded memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.common.redaction import CARD, EMAIL, IBAN, PHONE, mask_personal
from gate_pipeline.contract.columns import Shape
from gate_pipeline.contract.source import Source
from gate_pipeline.intake import jsontext
from gate_pipeline.intake.arrays import filter_by, from_strings, matches, not_null, to_mask
from gate_pipeline.intake.header_signs import NULL_WORDS
from gate_pipeline.intake.members import members_of
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.survey import columnless_contract
from gate_pipeline.intake.table import RawColumn
from gate_pipeline.intake.values.arrow_text import (
    as_text,
    canonical,
    flatten_items,
    is_list,
    struct_fields,
    union_members,
)
from gate_pipeline.intake.values.cells import Cells, Kind, from_kind
from gate_pipeline.intake.values.conversion import Style
from gate_pipeline.producer.infer.hints import Hints
from gate_pipeline.producer.infer.readings import day_and_month_readings, patterns, readings

MAX_VALUES = 25
MAX_FIELDS = 100
_SURELY_PERSONAL = rf"{EMAIL}|{PHONE}|^(?:\d{{1,3}}\.){{3}}\d{{1,3}}$|^\d{{3}}-\d\d-\d{{4}}$"
_NO_CONTRACT = columnless_contract(Source())


@dataclass
class Extent:
    """The numbers in a column, under one reading."""

    low: float = float("inf")
    high: float = float("-inf")
    places: int = 0


class Profile:
    def __init__(self, name: str) -> None:
        self.name = name
        self.hints = Hints.of(name)
        #: How many values are not null.
        self.non_null = 0
        self.kinds: set[Kind] = set()
        #: The types that Parquet or Arrow gave it.
        self.stored: set[pa.DataType] = set()
        #: The readings that every value so far allows.
        self.readings = {reading: Extent() for reading in readings(self.hints)}
        self.patterns: list[str] = []
        #: How often each value occurs, or None once there are too many.
        self.values: Counter[str] | None = Counter()
        #: Words such as NA, and blanks, which no reading is held to.
        self.null_words: set[str] = set()
        self.blanks = self.repeats = self.personal = self.has_nanos = False
        #: Whether a value has a time of day, a decimal mark, or any but two decimal places.
        self.has_time = self.fractional = self.not_cents = False
        self.fields: dict[str, Profile] = {}
        #: Whether its objects have too many keys to list.
        self.too_many_keys = False
        self.parts: dict[str, Profile] = {}
        self._has_patterns = self._has_date_formats = False

    def add(self, sent: RawColumn, point_may_group: bool = False) -> None:
        if not isinstance(sent, Cells) and _holds_json_containers(sent):
            sent = Cells.from_json(sent.storage.drop_null().cast(pa.string()))
        if not isinstance(sent, Cells):
            self._add_stored(sent)
            return
        filled = not_null(sent.text)
        kinds = np.broadcast_to(np.asarray(sent.kinds, np.uint8), len(sent))
        for kind in map(Kind, np.flatnonzero(np.bincount(kinds[filled])).tolist()):
            text = filter_by(sent.text, filled & (kinds == kind))
            if kind == Kind.NUMBER:  # Python writes NaN for a missing number.
                text = text.filter(pc.not_equal(text, "NaN"))
            self.non_null += len(text)
            if kind in (Kind.OBJECT, Kind.ARRAY):
                self._add_json(text, kind)
            elif len(text):
                self._add_text(text, kind, point_may_group)

    def part(self, step: str) -> "Profile":
        """The items of its lists, or the keys or values of its maps."""
        if step not in self.parts:
            self.parts[step] = Profile(self.name)
        return self.parts[step]

    def _add_stored(self, array: pa.Array) -> None:
        array = canonical(array)
        if pa.types.is_union(array.type):
            for _, member in union_members(array):
                # A union keeps its nulls in any member, whose type then says nothing of the values.
                if member.null_count < len(member):
                    self._add_stored(member)
            return
        type_, array = array.type, array.drop_null()
        self.non_null += len(array)
        if not pa.types.is_null(type_):
            self.stored.add(type_)
        if pa.types.is_struct(type_):
            self.kinds.add(Kind.OBJECT)
            self._add_fields(zip(type_.names, struct_fields(array), strict=True))
        elif pa.types.is_map(type_):
            for step, child in zip(("keys", "values"), struct_fields(flatten_items(array)[0]), strict=True):
                self.part(step).add(child)
        elif is_list(type_):
            self.kinds.add(Kind.ARRAY)
            self.part("items").add(flatten_items(array)[0])
        elif len(array) and not pa.types.is_binary(type_):
            if pa.types.is_temporal(type_) and getattr(type_, "unit", "") == "ns":
                self.has_nanos |= bool((array.view(pa.int64()).to_numpy() % 1000).any())
            self._add_text(as_text(array), _kind_of(type_), False)

    def _add_json(self, text: pa.Array, kind: Kind) -> None:
        self.kinds.add(kind)
        self._detect_personal(text)
        if kind == Kind.ARRAY:
            self.part("items").add(Cells.from_json(jsontext.children(text, objects=False).values))
        elif self.too_many_keys or (members := members_of(text, NameMatcher(()))).width > MAX_FIELDS:
            self.too_many_keys = True
        else:
            self._add_fields((name, Cells.from_spans(members.column(i))) for name, i in members.undeclared.items())

    def _add_fields(self, fields: Iterable[tuple[str, RawColumn]]) -> None:
        for name, sent in fields:
            ensure_profile(self.fields, name).add(sent)
        self.too_many_keys |= len(self.fields) > MAX_FIELDS and not self.stored

    def _add_text(self, text: pa.Array, kind: Kind, point_may_group: bool) -> None:
        counts = text.value_counts()
        distinct = counts.field("values")
        self.repeats |= len(distinct) < len(text)
        if self.values is not None and len(distinct) <= MAX_VALUES:
            self.values.update(dict(zip(distinct.to_pylist(), counts.field("counts").to_pylist(), strict=True)))
        if len(distinct) > MAX_VALUES or len(self.values or ()) > MAX_VALUES:
            self.values = None
        self._detect_personal(distinct)
        if not self._has_patterns:
            self._has_patterns = True
            self.patterns = patterns(distinct[0].as_py())
        self.patterns = [pattern for pattern in self.patterns if matches(distinct, pattern).all()]
        self.kinds.add(kind)
        trimmed = pc.utf8_trim_whitespace(distinct)
        if kind in (Kind.TEXT, Kind.STRING, Kind.ERROR):
            null_word = to_mask(pc.is_in(trimmed, from_strings(NULL_WORDS)))
            blank = to_mask(pc.equal(trimmed, ""))
            self.null_words.update(filter_by(trimmed, null_word).to_pylist())
            self.blanks |= bool(blank.any())
            trimmed = filter_by(trimmed, ~null_word & ~blank)
        if len(trimmed) and (self.readings or not self._has_date_formats):
            self._try_readings(trimmed, kind, point_may_group)

    def _try_readings(self, text: pa.Array, kind: Kind, point_may_group: bool) -> None:
        if not self._has_date_formats:
            self._has_date_formats = True
            self.readings |= {reading: Extent() for reading in day_and_month_readings(text[0].as_py())}
        self.has_time = self.has_time or pc.any(pc.match_substring(text, ":")).as_py()
        marked = pc.any(pc.match_substring_regex(text, "[.,]")).as_py()
        self.fractional = self.fractional or bool(marked and matches(text, r".*[.,](?:\d\d?|\d{4,})").any())
        self.not_cents = self.not_cents or not matches(text, r".*[.,]\d\d").all()
        matched: dict[str, bool] = {}
        for reading, extent in list(self.readings.items()):
            if reading.regex not in matched:
                # A file format with a number type cannot write 007, so the look of its numbers says nothing.
                native = kind == Kind.NUMBER and reading.type != "boolean"
                matched[reading.regex] = native or all(matches(part, reading.regex).all() for part in (text[:8], text))
            style = Style(_NO_CONTRACT, reading.decimal, point_may_group)
            shape = Shape(type=reading.type, format=reading.format, round=self.has_nanos)
            # Refusing a value is slow, and most wrong readings already fail on the first few.
            promising = matched[reading.regex] and not from_kind(text[:8], kind, shape, style).failed.any()
            typed = from_kind(text, kind, shape, style) if promising else None
            if typed is None or typed.failed.any() or len(style.marks) > 1:
                del self.readings[reading]
            elif shape.kind in ("integer", "decimal", "number"):
                _extend(extent, typed.values)

    def _detect_personal(self, text: pa.Array) -> None:
        if self.personal or not pc.any(pc.match_substring_regex(text, f"{_SURELY_PERSONAL}|{CARD}|{IBAN}")).as_py():
            return
        # One in ten long ids passes a card's checksum, so most of them must.
        shaped = text.filter(pc.match_substring_regex(text, f"{CARD}|{IBAN}"))
        shaped = filter_by(shaped, ~matches(shaped, r"-?\d+\.\d+|[0-9a-fA-F]{8}-.{27}"))[:200].to_pylist()
        valid = sum(mask_personal(value) != value for value in shaped)
        self.personal = valid > 0.7 * len(shaped) or pc.any(pc.match_substring_regex(text, _SURELY_PERSONAL)).as_py()


def ensure_profile(profiles: dict[str, Profile], name: str) -> Profile:
    """Get or create a column's profile. Names that differ only in case are one column, as under a contract."""
    key = name.strip().lower()
    if key not in profiles:
        profiles[key] = Profile(name.strip())
    return profiles[key]


def _holds_json_containers(array: pa.Array) -> bool:
    """Whether the column is marked as JSON, and each of its values is an object or a list."""
    if not isinstance(array.type, pa.JsonType):
        return False
    text = array.storage.drop_null().cast(pa.string())
    return bool(matches(text, r"(?s)[\[{].*[\]}]").all()) and not jsontext.find_faults(text, _NO_CONTRACT.source.limits)


def _kind_of(type_: pa.DataType) -> Kind:
    if pa.types.is_boolean(type_):
        return Kind.BOOLEAN
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return Kind.NUMBER
    return Kind.TEMPORAL if pa.types.is_temporal(type_) else Kind.STRING


def _extend(extent: Extent, values: pa.Array) -> None:
    low, high = pc.min_max(values).as_py().values()
    extent.low, extent.high = min(extent.low, float(low)), max(extent.high, float(high))
    if pa.types.is_decimal(values.type):
        while not pc.all(pc.equal(pc.round(values, extent.places), values)).as_py():
            extent.places += 1
