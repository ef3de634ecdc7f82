"""A column's constraints: exactly what was seen, or a guess at what will hold for later deliveries."""

import math
import re
from collections.abc import Callable, Collection

from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.common.text import plural
from gate_pipeline.producer.infer.column_types import Options, choose_type, extent_of
from gate_pipeline.producer.infer.draft import Entry
from gate_pipeline.producer.infer.profile import Profile
from gate_pipeline.producer.infer.sample import Sample

#: A guess from fewer values than this only warns.
_FEW_VALUES = 100
# What happens in one row of a hundred, like a null or a rare status, is often absent from a few hundred.
_MANY_VALUES = 1000
# When the rarest value was seen this often, there is unlikely to be a rarer one.
_COMMON_COUNT = 10
_FULL_NAME = re.compile(r"[^\W\d_a-z][^\W\d_]*\.?(?:,? [^\W\d_a-z][\w'.-]*)+")

_Constrain = Callable[[Entry, Profile, bool, bool], None]


def observed_columns(sample: Sample, options: Options) -> list[Entry]:
    """Types, `required` and `enum`, as they are in these rows."""

    def constrain(entry: Entry, profile: Profile, complete: bool, personal: bool) -> None:
        for key in ("format", "round", "coerce"):
            entry.keys.pop(key, None)
        if complete:
            entry.keys["required"] = True
        if entry.keys["type"] == "string" and not personal and (values := _categories(profile, options)):
            entry.keys["enum"] = sorted(values)

    return [_member(profile, sample.rows, options, constrain, False) for profile in sample.columns.values()]


def guess_columns(sample: Sample, options: Options, dataset: str, classified: Collection[str]) -> list[Entry]:
    """Columns with guessed constraints. A guess blocks only where the sample supports it well; the others warn."""

    def constrain(entry: Entry, profile: Profile, complete: bool, personal: bool) -> None:
        if complete:
            entry.keys["required"] = True
            if profile.non_null < _MANY_VALUES or profile.hints.prose:
                entry.warn("required")
        if personal:
            entry.keys["classification"] = "personal"
            entry.notes.append(f"Its {'values look' if profile.personal else 'name looks'} personal.")
        elif entry.keys["type"] == "string":
            _constrain_text(entry, profile, options)
        elif entry.keys["type"].startswith(("integer", "decimal", "number")):
            _constrain_number(entry, profile, options)

    profiles = list(sample.columns.values())
    entries = [_member(profile, sample.rows, options, constrain, profile.name in classified) for profile in profiles]
    for entry, profile in zip(entries, profiles, strict=True):
        if 0 < profile.non_null < sample.rows:
            entry.notes.insert(0, f"Null in {sample.rows - profile.non_null:,} of {plural(sample.rows, 'row')}.")
    _choose_key(entries, profiles, dataset)
    return entries


def _member(profile: Profile, total: int, options: Options, constrain: _Constrain, personal: bool) -> Entry:
    entry = _shape(profile, total, options, constrain, personal)
    return Entry({"name": profile.name, **entry.keys}, entry.notes)


def _shape(profile: Profile, total: int, options: Options, constrain: _Constrain, personal: bool) -> Entry:
    entry = choose_type(profile, options)
    type_ = entry.keys["type"]
    nested = type_ in ("struct", "list", "map")
    personal = personal or profile.hints.personal(type_) or (profile.personal and not nested)
    nulls = profile.null_words & options.null_values or (profile.blanks and type_ != "string")
    constrain(entry, profile, 0 < total == profile.non_null and not nulls, personal)
    if type_ == "struct":
        members = profile.fields.values()
        entry.keys["fields"] = [_member(one, profile.non_null, options, constrain, personal) for one in members]
    elif nested:
        entry.keys |= {step: _shape(part, 0, options, constrain, personal) for step, part in profile.parts.items()}
    return entry


def _categories(profile: Profile, options: Options) -> dict[str, int]:
    """The few values of a column of categories, with their counts. Empty for any other text."""
    hints = profile.hints
    values = {value: count for value, count in (profile.values or {}).items() if value not in options.null_values}
    if hints.key or hints.prose or any(reading.format for reading in profile.readings):
        return {}
    if any(len(value) > 40 or mask_personal(value) != value for value in values):
        return {}
    if hints.category:
        return values
    repeated = sum(values.values()) >= 2 * len(values)
    return values if repeated and not any(map(_FULL_NAME.fullmatch, values)) else {}


def _constrain_text(entry: Entry, profile: Profile, options: Options) -> None:
    values = _categories(profile, options)
    # One value alone is more often the day's label than the only one there can be.
    if len(values) > 1 and profile.non_null >= 2 * len(values):
        entry.keys["enum"] = sorted(values)
        thin_evidence = profile.non_null < _MANY_VALUES or min(values.values()) < _COMMON_COUNT
        if thin_evidence or any(re.search(r"\d\d", value) for value in values):
            entry.warn("enum")
            entry.notes.append("A larger sample may hold other values.")
    elif profile.patterns and profile.non_null >= 5 and not profile.hints.prose and "coerce" not in entry.keys:
        entry.keys["pattern"] = profile.patterns[0]
        if profile.non_null < _FEW_VALUES or profile.values is not None:
            entry.warn("pattern")


def _constrain_number(entry: Entry, profile: Profile, options: Options) -> None:
    extent = extent_of(profile, options)
    hints = profile.hints
    if extent is None or extent.low > extent.high or hints.key or hints.code:
        return
    entry.notes.append(f"From {extent.low:.15g} to {extent.high:.15g} here.")
    magnitude = max(-extent.low, extent.high, 1)
    if magnitude > 1e15:
        return
    # Ten to a hundred times what was seen: it catches a change of unit, not a good day.
    bound = 10 ** (math.ceil(math.log10(magnitude)) + 1)
    entry.keys |= {"minimum": "0" if extent.low >= 0 else str(-bound), "maximum": str(bound)}
    if extent.low < 0 or profile.non_null < _FEW_VALUES or not (hints.money or hints.count):
        entry.warn("minimum")
    entry.warn("maximum")


def _choose_key(entries: list[Entry], profiles: list[Profile], dataset: str) -> None:
    """Mark at most one column unique, since a foreign key too can happen not to repeat for a day."""
    likely = [
        (entry, profile)
        for entry, profile in zip(entries, profiles, strict=True)
        if entry.keys.get("required")
        and not profile.repeats
        and profile.non_null > 1
        and (entry.keys["type"] == "uuid" or (profile.hints.key and entry.keys["type"] in ("string", "integer")))
    ]

    def names_dataset(profile: Profile) -> bool:
        words = profile.hints.words
        return words == ("id",) or (len(words) > 1 and words[-2].rstrip("y") in dataset)

    likely.sort(key=lambda pair: not names_dataset(pair[1]))
    for entry, profile in likely[:1]:
        entry.keys["unique"] = True
        entry.notes.append("No value repeats, so this is probably the key.")
        if not names_dataset(profile) and (profile.non_null < _FEW_VALUES or profile is not profiles[0]):
            entry.warn("unique")
        else:
            entry.remove_warning("required")
