"""What every value of a column has in common, gathered a batch at a time in bounded memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.common.redaction import CARD, EMAIL, IBAN, PHONE, without_personal
from gate_pipeline.contract.model import Shape, Source
from gate_pipeline.intake import jsontext
from gate_pipeline.intake.arrays import flags, matches, only, present, strings
from gate_pipeline.intake.members import Members
from gate_pipeline.intake.names import Names
from gate_pipeline.intake.survey import without_columns
from gate_pipeline.intake.table import Sent
from gate_pipeline.intake.values.cells import Cells, Kind, from_kind
from gate_pipeline.intake.values.rendering import as_text, is_list, plain, unnested
from gate_pipeline.intake.values.typed import Style
from gate_pipeline.producer.infer.hints import Hints
from gate_pipeline.producer.infer.readings import day_and_month_readings, patterns, readings

MOST_VALUES = 25
MOST_FIELDS = 100
_NULL_WORDS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "NaT", "<NA>", "\\N", "-")
_SURELY_PERSONAL = rf"{EMAIL}|{PHONE}|^(?:\d{{1,3}}\.){{3}}\d{{1,3}}$|^\d{{3}}-\d\d-\d{{4}}$"
_NO_CONTRACT = without_columns(Source())


@dataclass
class Extent:
    """The numbers in a column, under one reading."""

    least: float = float("inf")
    most: float = float("-inf")
    places: int = 0


class Profile:
    def __init__(self, name: str) -> None:
        self.name, self.hints = name, Hints.of(name)
        #: How many values are not null.
        self.filled = 0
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
        self.blanks = self.repeats = self.personal = self.too_fine = False
        #: Whether a value has a time of day, a decimal mark, or any but two decimal places.
        self.clocked = self.fractional = self.uneven = False
        self.fields: dict[str, Profile] = {}
        #: Whether its objects have too many keys to list.
        self.open = False
        self.parts: dict[str, Profile] = {}
        self._started = self._ordered = False

    def see(self, sent: Sent, point_may_group: bool = False) -> None:
        if not isinstance(sent, Cells):
            self._see_stored(plain(sent))
            return
        filled = present(sent.text)
        kinds = np.broadcast_to(np.asarray(sent.kinds, np.uint8), len(sent))
        for kind in map(Kind, np.flatnonzero(np.bincount(kinds[filled])).tolist()):
            text = only(sent.text, filled & (kinds == kind))
            if kind == Kind.NUMBER:  # Python writes NaN for a missing number.
                text = text.filter(pc.not_equal(text, "NaN"))
            self.filled += len(text)
            if kind in (Kind.OBJECT, Kind.ARRAY):
                self._see_json(text, kind)
            elif len(text):
                self._see_text(text, kind, point_may_group)

    def part(self, step: str) -> "Profile":
        """The items of its lists, or the keys or values of its maps."""
        if step not in self.parts:
            self.parts[step] = Profile(self.name)
        return self.parts[step]

    def _see_stored(self, array: pa.Array) -> None:
        type_, array = array.type, array.drop_null()
        self.filled += len(array)
        if not pa.types.is_null(type_):
            self.stored.add(type_)
        if pa.types.is_struct(type_):
            self.kinds.add(Kind.OBJECT)
            self._see_fields(zip(type_.names, array.flatten(), strict=True))
        elif pa.types.is_map(type_):
            for step, child in zip(("keys", "values"), unnested(array)[0].flatten(), strict=True):
                self.part(step).see(child)
        elif is_list(type_):
            self.kinds.add(Kind.ARRAY)
            self.part("items").see(unnested(array)[0])
        elif len(array) and not pa.types.is_binary(type_):
            if pa.types.is_temporal(type_) and getattr(type_, "unit", "") == "ns":
                self.too_fine |= bool((array.view(pa.int64()).to_numpy() % 1000).any())
            self._see_text(as_text(array), _kind_of(type_), False)

    def _see_json(self, text: pa.Array, kind: Kind) -> None:
        self.kinds.add(kind)
        self._look_for_people(text)
        found = jsontext.children(text, objects=kind == Kind.OBJECT)
        if found.keys is None:
            self.part("items").see(Cells.of_json(found.values))
        elif self.open or len(found.keys.dictionary) > MOST_FIELDS:
            self.open = True
        else:
            members = Members(found.keys, found.values, found.counts, Names(()))
            self._see_fields((name, Cells.of_json(members.column(at))) for name, at in members.undeclared.items())

    def _see_fields(self, fields: Iterable[tuple[str, Sent]]) -> None:
        for name, sent in fields:
            profile_in(self.fields, name).see(sent)
        self.open |= len(self.fields) > MOST_FIELDS and not self.stored

    def _see_text(self, text: pa.Array, kind: Kind, point_may_group: bool) -> None:
        counts = text.value_counts()
        distinct = counts.field("values")
        self.repeats |= len(distinct) < len(text)
        if self.values is not None and len(distinct) <= MOST_VALUES:
            self.values.update(dict(zip(distinct.to_pylist(), counts.field("counts").to_pylist(), strict=True)))
        if len(distinct) > MOST_VALUES or len(self.values or ()) > MOST_VALUES:
            self.values = None
        self._look_for_people(distinct)
        if not self._started:
            self._started, self.patterns = True, patterns(distinct[0].as_py())
        self.patterns = [pattern for pattern in self.patterns if matches(distinct, pattern).all()]
        self.kinds.add(kind)
        trimmed = pc.utf8_trim_whitespace(distinct)
        if kind in (Kind.WRITTEN, Kind.STRING, Kind.ERROR):
            worded, blank = flags(pc.is_in(trimmed, strings(_NULL_WORDS))), flags(pc.equal(trimmed, ""))
            self.null_words.update(only(trimmed, worded).to_pylist())
            self.blanks |= bool(blank.any())
            trimmed = only(trimmed, ~worded & ~blank)
        if len(trimmed) and (self.readings or not self._ordered):
            self._try_readings(trimmed, kind, point_may_group)

    def _try_readings(self, text: pa.Array, kind: Kind, point_may_group: bool) -> None:
        if not self._ordered:
            self._ordered = True
            self.readings |= {reading: Extent() for reading in day_and_month_readings(text[0].as_py())}
        self.clocked = self.clocked or pc.any(pc.match_substring(text, ":")).as_py()
        marked = pc.any(pc.match_substring_regex(text, "[.,]")).as_py()
        self.fractional = self.fractional or bool(marked and matches(text, r".*[.,](?:\d\d?|\d{4,})").any())
        self.uneven = self.uneven or not matches(text, r".*[.,]\d\d").all()
        looks: dict[str, bool] = {}
        for reading, extent in list(self.readings.items()):
            if reading.looks not in looks:
                # A format with numbers of its own cannot write 007, so the form of those says nothing.
                own = kind == Kind.NUMBER and reading.type != "boolean"
                looks[reading.looks] = own or all(matches(some, reading.looks).all() for some in (text[:8], text))
            style = Style(_NO_CONTRACT, reading.decimal, point_may_group)
            shape = Shape(type=reading.type, format=reading.format, round=self.too_fine)
            # Refusing a value is slow, and most wrong readings already fail on the first few.
            promising = looks[reading.looks] and not from_kind(text[:8], kind, shape, style).failed.any()
            typed = from_kind(text, kind, shape, style) if promising else None
            if typed is None or typed.failed.any() or len(style.marks) > 1:
                del self.readings[reading]
            elif shape.kind in ("integer", "decimal", "number"):
                _extend(extent, typed.values)

    def _look_for_people(self, text: pa.Array) -> None:
        if self.personal or not pc.any(pc.match_substring_regex(text, f"{_SURELY_PERSONAL}|{CARD}|{IBAN}")).as_py():
            return
        # One in ten long ids passes a card's checksum, so most of them must.
        shaped = text.filter(pc.match_substring_regex(text, f"{CARD}|{IBAN}"))
        shaped = only(shaped, ~matches(shaped, r"-?\d+\.\d+|[0-9a-fA-F]{8}-.{27}"))[:200].to_pylist()
        valid = sum(without_personal(value) != value for value in shaped)
        self.personal = valid > 0.7 * len(shaped) or pc.any(pc.match_substring_regex(text, _SURELY_PERSONAL)).as_py()


def profile_in(profiles: dict[str, Profile], name: str) -> Profile:
    """Names that differ only in case are one column, as they are under a contract."""
    key = name.strip().lower()
    if key not in profiles:
        profiles[key] = Profile(name.strip())
    return profiles[key]


def _kind_of(type_: pa.DataType) -> Kind:
    if pa.types.is_boolean(type_):
        return Kind.BOOLEAN
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return Kind.NUMBER
    return Kind.MOMENT if pa.types.is_temporal(type_) else Kind.STRING


def _extend(extent: Extent, values: pa.Array) -> None:
    least, most = pc.min_max(values).as_py().values()
    extent.least, extent.most = min(extent.least, float(least)), max(extent.most, float(most))
    if pa.types.is_decimal(values.type):
        while not pc.all(pc.equal(pc.round(values, extent.places), values)).as_py():
            extent.places += 1
