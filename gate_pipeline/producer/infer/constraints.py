"""What to say of a column besides its type: exactly what was seen, or a guess at what will hold tomorrow."""

import math
import re
from collections.abc import Callable, Collection

from gate_pipeline.common.redaction import without_personal
from gate_pipeline.common.text import plural
from gate_pipeline.producer.infer.choosing import Options, extent_of, typed
from gate_pipeline.producer.infer.draft import Entry
from gate_pipeline.producer.infer.profile import Profile
from gate_pipeline.producer.infer.sample import Sample

#: A guess from fewer values than this only warns.
ENOUGH = 100
# What happens in one row of a hundred, like a null or a rare status, is often absent from a few hundred.
_PLENTY = 1000
# When the rarest value was seen this often, there is unlikely to be a rarer one.
_OFTEN = 10
_FULL_NAME = re.compile(r"[^\W\d_a-z][^\W\d_]*\.?(?:,? [^\W\d_a-z][\w'.-]*)+")

_Constrain = Callable[[Entry, Profile, bool, bool], None]


def observed(sample: Sample, options: Options) -> list[Entry]:
    """Types, `required` and `enum`, as they are in these rows."""

    def constrain(entry: Entry, profile: Profile, complete: bool, personal: bool) -> None:
        for key in ("format", "round", "coerce"):
            entry.keys.pop(key, None)
        if complete:
            entry.keys["required"] = True
        if entry.keys["type"] == "string" and not personal and (values := _categories(profile, options)):
            entry.keys["enum"] = sorted(values)

    return [_member(profile, sample.rows, options, constrain, False) for profile in sample.columns.values()]


def guessed(sample: Sample, options: Options, dataset: str, classified: Collection[str]) -> list[Entry]:
    """A guess blocks only where the sample gives good reason to; the others warn."""

    def constrain(entry: Entry, profile: Profile, complete: bool, personal: bool) -> None:
        if complete:
            entry.keys["required"] = True
            if profile.filled < _PLENTY or profile.hints.prose:
                entry.warn("required")
        if personal:
            entry.keys["classification"] = "personal"
            entry.notes.append(f"Its {'values look' if profile.personal else 'name looks'} personal.")
        elif entry.keys["type"] == "string":
            _constrain_text(entry, profile, options)
        elif entry.keys["type"].startswith(("integer", "decimal", "number")):
            _constrain_number(entry, profile, options)

    profiles = list(sample.columns.values())
    entries = [_member(each, sample.rows, options, constrain, each.name in classified) for each in profiles]
    for entry, profile in zip(entries, profiles, strict=True):
        if 0 < profile.filled < sample.rows:
            entry.notes.insert(0, f"Null in {sample.rows - profile.filled:,} of {plural(sample.rows, 'row')}.")
    _choose_key(entries, profiles, dataset)
    return entries


def _member(profile: Profile, among: int, options: Options, constrain: _Constrain, personal: bool) -> Entry:
    entry = _shape(profile, among, options, constrain, personal)
    return Entry({"name": profile.name, **entry.keys}, entry.notes)


def _shape(profile: Profile, among: int, options: Options, constrain: _Constrain, personal: bool) -> Entry:
    entry = typed(profile, options)
    type_ = entry.keys["type"]
    nested = type_ in ("struct", "list", "map")
    named = (profile.hints.personal and type_ != "boolean") or (profile.hints.someone and type_ == "string")
    personal = personal or named or (profile.personal and not nested)
    nulls = profile.null_words & options.null_values or (profile.blanks and type_ != "string")
    constrain(entry, profile, 0 < among == profile.filled and not nulls, personal)
    if type_ == "struct":
        members = profile.fields.values()
        entry.keys["fields"] = [_member(each, profile.filled, options, constrain, personal) for each in members]
    elif nested:
        entry.keys |= {step: _shape(part, 0, options, constrain, personal) for step, part in profile.parts.items()}
    return entry


def _categories(profile: Profile, options: Options) -> dict[str, int]:
    """The few values of a column of categories, with their counts. Empty for any other text."""
    hints = profile.hints
    values = {value: count for value, count in (profile.values or {}).items() if value not in options.null_values}
    if hints.key or hints.prose or any(reading.format for reading in profile.readings):
        return {}
    if any(len(value) > 40 or without_personal(value) != value for value in values):
        return {}
    if hints.category:
        return values
    repeated = sum(values.values()) >= 2 * len(values)
    return values if repeated and not any(map(_FULL_NAME.fullmatch, values)) else {}


def _constrain_text(entry: Entry, profile: Profile, options: Options) -> None:
    values = _categories(profile, options)
    # One value alone is more often the day's label than the only one there can be.
    if len(values) > 1 and profile.filled >= 2 * len(values):
        entry.keys["enum"] = sorted(values)
        rarest = min(values.values())
        if profile.filled < _PLENTY or rarest < _OFTEN or any(re.search(r"\d\d", value) for value in values):
            entry.warn("enum")
            entry.notes.append("A larger sample may hold other values.")
    elif profile.patterns and profile.filled >= 5 and not profile.hints.prose and "coerce" not in entry.keys:
        entry.keys["pattern"] = profile.patterns[0]
        if profile.filled < ENOUGH or profile.values is not None:
            entry.warn("pattern")


def _constrain_number(entry: Entry, profile: Profile, options: Options) -> None:
    extent, hints = extent_of(profile, options), profile.hints
    if extent is None or extent.least > extent.most or hints.key or hints.code:
        return
    entry.notes.append(f"From {extent.least:.15g} to {extent.most:.15g} here.")
    reach = max(-extent.least, extent.most, 1)
    if reach > 1e15:
        return
    # Ten to a hundred times what was seen: it catches a change of unit, not a good day.
    bound = 10 ** (math.ceil(math.log10(reach)) + 1)
    entry.keys |= {"minimum": "0" if extent.least >= 0 else str(-bound), "maximum": str(bound)}
    if extent.least < 0 or profile.filled < ENOUGH or not (hints.money or hints.count):
        entry.warn("minimum")
    entry.warn("maximum")


def _choose_key(entries: list[Entry], profiles: list[Profile], dataset: str) -> None:
    """Only one column is made the key: a foreign key, too, can happen not to repeat for a day."""
    likely = [
        (entry, profile)
        for entry, profile in zip(entries, profiles, strict=True)
        if entry.keys.get("required")
        and not profile.repeats
        and profile.filled > 1
        and (entry.keys["type"] == "uuid" or (profile.hints.key and entry.keys["type"] in ("string", "integer")))
    ]

    def its_own(profile: Profile) -> bool:
        words = profile.hints.words
        return words == ("id",) or (len(words) > 1 and words[-2].rstrip("y") in dataset)

    likely.sort(key=lambda pair: not its_own(pair[1]))
    for entry, profile in likely[:1]:
        entry.keys["unique"] = True
        entry.notes.append("No value repeats, so this is probably the key.")
        if not its_own(profile) and (profile.filled < ENOUGH or profile is not profiles[0]):
            entry.warn("unique")
        elif entry.keys.get("severity", {}).pop("required", None) and not entry.keys["severity"]:
            del entry.keys["severity"]
