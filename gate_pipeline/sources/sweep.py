"""A sweep of a source's folders: every file that could be part of a new delivery, with its partition.

It may show a file that `paths.find_delivery` would leave out, but never leaves out one that it would take. So a
partition whose swept files have all landed needs no closer look.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from gate_pipeline.contract.locations import TIME_PARTS, names_partition, source_template
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import mode_of
from gate_pipeline.contract.partitions import SEPARATOR, Partition, is_before, partitioning_of
from gate_pipeline.contract.periods import Period
from gate_pipeline.errors import UsageError
from gate_pipeline.files.listing import files_in, is_unfinished, is_unfinished_folder
from gate_pipeline.files.locations import Location
from gate_pipeline.files.stamps import stamp_of
from gate_pipeline.files.walk import Found, walk
from gate_pipeline.sources import paths

_SPECIAL = re.compile(r"[*?]|\{\w+\}")
# A literal name may differ in case on a file system that ignores it.
_FLAGS = re.DOTALL | re.IGNORECASE
_PERIODS = {"hourly": r"\d{4}-\d\d-\d\d-\d\d:00(?:[+-]\d{4})?", "monthly": r"\d{4}-\d\d"}
_DAY = r"\d{4}-\d\d-\d\d"

#: Given a partition's key, a path and a stamp: whether that file has landed there.
HasLanded = Callable[[str, str, str], bool]


class Sighting(NamedTuple):
    """One step of a sweep."""

    #: A sweep that is given this goes on from here.
    position: str
    #: The partitions that the path may belong to. None of them, if it is of no interest.
    partitions: Sequence[str] = ()
    path: str = ""
    #: Why a folder could not be listed, where the partitions that it hides are not known.
    error: OSError | None = None


class _Template:
    """`source.path`, `control` or `ready` as patterns for the paths below its fixed part."""

    def __init__(self, contract: Contract, template: str) -> None:
        self._partitioning = partitioning = partitioning_of(contract)
        template = template.rstrip("/")
        special = _SPECIAL.search(template)
        fixed = template[: special.start() if special else None].rpartition("/")
        self.top: Location = paths.locate(contract, fixed[0] + fixed[1] or ".")
        names = [name for name in template.removeprefix(fixed[0] + fixed[1]).split("/") if name not in ("", ".")]
        self._text = "/".join(names)
        used = set(re.findall(r"\{(\w+)\}", template))
        calendar = partitioning.calendar
        grain = calendar.grain if calendar else None
        self._parts = TIME_PARTS[: {None: 0, "hourly": 4, "monthly": 2}.get(grain, 3)]
        #: Whether a path says which period it is of.
        self.is_plain = bool(names) and ".." not in names and ("partition" in used or used.issuperset(self._parts))
        self._value_names = [partitioning.by] if calendar else [partitioning.by, "partition"]
        self._values = {value.lower(): value for value in partitioning.values}

        def regex(*names: str) -> str:
            return paths.template_regex(contract, "/".join(names), partitioning.values, _PERIODS.get(grain or "", _DAY))

        depth = max((number for number, name in enumerate(names, 1) if "{" in name), default=0)
        self.whole = re.compile(regex(*names), re.DOTALL)
        self._files = _PathPattern(self._text, regex)
        self._partition_folders = _PathPattern("/".join(names[:depth]) or "**", regex)
        shallow = next((number for number, name in enumerate(names) if "**" in name), len(names))
        self._folders = [re.compile(regex(*names[: number + 1]), _FLAGS) for number in range(shallow)]
        self._below = re.compile(f"{regex(*names[:shallow])}/.*" if shallow else ".*", _FLAGS)
        self._literal_names = [re.compile(regex(name), _FLAGS) for name in names if not re.search(r"[*?]", name)]

    def starts(self) -> Iterator[str]:
        """How the paths begin, so that other folders beside theirs are never listed."""
        calendar = self._partitioning.calendar
        for value in self._partitioning.values or [""]:
            text = self._text
            for name in filter(None, self._value_names):
                text = text.replace(f"{{{name}}}", value)
            special = _SPECIAL.search(text)
            start = text[: special.start() if special else None]
            if calendar and special and special[0] in ("{partition}", "{year}") and calendar.first.key >= "2":
                start += "2"
            yield start

    def enters(self, folder: str) -> bool:
        depth = folder.count("/")
        pattern = self._folders[depth] if depth < len(self._folders) else self._below
        name = folder.rpartition("/")[2]
        return bool(pattern.fullmatch(folder)) and (not is_unfinished_folder(name) or self._names(name))

    def _names(self, name: str) -> bool:
        """Whether the template spells this name out, so that it counts even if it looks unfinished."""
        return any(pattern.fullmatch(name) for pattern in self._literal_names)

    def of_file(self, path: str) -> list[tuple[str, str]]:
        """The periods and values, as text, of the partitions that may take this file."""
        name = path.rpartition("/")[2]
        return [] if is_unfinished(name) and not self._names(name) else self._read(self._files, path)

    def of_folder(self, path: str) -> list[tuple[str, str]]:
        return self._read(self._partition_folders, path)

    def _read(self, pattern: "_PathPattern", path: str) -> list[tuple[str, str]]:
        found = []
        for parts in pattern.readings(path):
            period = self._period_in(parts)
            for value in self._values_in(parts) if self._values else ("",):
                if (period, value) not in found:
                    found.append((period, value))
        return found

    def _period_in(self, parts: Mapping[str, str]) -> str:
        if not self._parts:
            return ""
        if "{partition}" in self._text:
            return parts["partition"]
        return "-".join([parts[name] for name in self._parts]) + (":00" if "hour" in self._parts else "")

    def _values_in(self, parts: Mapping[str, str]) -> Sequence[str]:
        named = [self._values.get(parts[name].lower(), "") for name in self._value_names if name and name in parts]
        return named[:1] or self._partitioning.values


class _PathPattern:
    """A template for some paths and all that lies below them.

    After a wildcard, a placeholder may fit at several places, as in a name with two dates. Each of those partitions
    takes the file, and a regular expression finds only one.
    """

    def __init__(self, template: str, regex: Callable[[str], str]) -> None:
        self._whole = re.compile(f"{regex(template)}(?:/.*)?", _FLAGS)
        # Each piece ends with a placeholder, so where it ends settles how it is read.
        pieces = re.split(r"(?<=\})(?!\{)", template) if re.search(r"\*\*.*\{|\*[^/]*\{", template) else [template]
        self._pieces = [re.compile(regex(piece), _FLAGS) for piece in pieces[:-1]]
        self._rest = re.compile(f"{regex(pieces[-1])}(?:/.*)?", _FLAGS)

    def readings(self, path: str) -> list[dict[str, str]]:
        """The placeholders' texts, for each way in which the path fits. The latest places come first."""
        match = self._whole.fullmatch(path)
        if match is None or not self._pieces:
            return [match.groupdict()] if match else []
        begun: list[tuple[int, dict[str, str]]] = [(0, {})]
        for piece in self._pieces:
            begun = [
                (end, parts | fit.groupdict())
                for start, parts in begun
                for end in range(len(path), start, -1)
                if (fit := piece.fullmatch(path, start, end)) and _agree(parts, fit.groupdict())
            ]
        return [parts for end, parts in begun if self._rest.fullmatch(path, end)]


def _agree(earlier: Mapping[str, str], later: Mapping[str, str]) -> bool:
    """Whether a placeholder that is used twice has the same text both times."""
    return all(earlier.get(name, text).lower() == text.lower() for name, text in later.items())


class Sweep:
    """The sweep of one contract's source. Raises `UsageError` if a variable of its locations is not set."""

    def __init__(self, contract: Contract, now: datetime) -> None:
        if mode_of(contract).by_delivery and not names_partition(contract, "path"):
            # Each row finds its own partition, so every file has the empty key.
            contract = contract.model_copy(update={"partition": None})
        self._partitioning = partitioning_of(contract)
        self._contract = contract
        self._now = now
        path, control = source_template(contract, "path"), source_template(contract, "control")
        ready = paths.marker_template(contract)
        self._templates = [_Template(contract, template) for template in (path, control) if template]
        self._marker = _Template(contract, ready) if ready else None
        self._period = lru_cache(maxsize=1 << 17)(self._parse_period)

    @property
    def is_possible(self) -> bool:
        """False if a file's path does not say whose it is, as when all periods share one control file."""
        return all(template.is_plain for template in self._templates)

    def sightings(self, has_landed: HasLanded, after: str = "") -> Iterator[Sighting]:
        if paths.is_on_web(self._contract) and self._contract.partition:
            yield from self._ask_for_each(has_landed, after)
            return
        first, _, path = after.partition(":")
        resumed = int(first) if first.isdecimal() else -1
        for number, (top, start) in enumerate(self._beginnings()):
            if number >= resumed:
                yield from self._sweep(top, start, f"{number}:", path if number == resumed else "", has_landed)

    def _ask_for_each(self, has_landed: HasLanded, after: str) -> Iterator[Sighting]:
        """A sweep that lists no folder above a partition's own."""
        contract = self._contract
        templates = list(filter(None, (source_template(contract, key) for key in ("path", "control"))))
        for partition in self._partitioning.between(None, None, self._now):
            key = partition.key
            if after and not is_before(after, key):
                continue
            try:
                found = [each for template in templates for each in paths.matching_for(contract, template, partition)]
                stamps = {str(file): stamp_of(file.stat()) for each in found for file in files_in(each)}
            except OSError as error:
                yield Sighting(key, error=error)
                continue
            for path, stamp in stamps.items():
                if not (has_landed(key, path, stamp) or self._is_marker(path)):
                    yield Sighting(after, [key], path)
            yield Sighting(after := key)

    def _beginnings(self) -> Iterator[tuple[Location, str]]:
        for top in dict.fromkeys(template.top for template in self._templates):
            last = None
            for start in sorted({start for each in self._templates if each.top == top for start in each.starts()}):
                if last is None or not start.startswith(last):
                    yield top, (last := start)

    def _sweep(self, top: Location, start: str, label: str, after: str, has_landed: HasLanded) -> Iterator[Sighting]:
        templates = [template for template in self._templates if template.top == top]
        enters = templates[0].enters if len(templates) == 1 else lambda path: any(t.enters(path) for t in templates)
        folder = f"{top}/"
        for path, found in walk(top, start, after, enters):
            if found is None:
                yield Sighting(label + path)
            elif isinstance(found, OSError):
                named = [each for template in templates for each in template.of_folder(path)]
                yield Sighting(label + path, self._keys(named), folder + path, None if named else found)
            elif (named := [each for template in templates for each in template.of_file(path)]) and (
                new := self._not_landed(named, folder + path, _stamp(found), has_landed)
            ):
                yield Sighting(label + path, new, folder + path)
            else:
                yield Sighting(label + path)

    def _not_landed(
        self, named: Sequence[tuple[str, str]], path: str, stamp: str | None, has_landed: HasLanded
    ) -> list[str]:
        """The partitions that may take this file and have not."""
        period, value = named[0]
        # A path nearly always spells the key itself, and parsing a time costs more than listing the file.
        spelled = period + SEPARATOR + value if period and value else period or value
        if (stamp and len(named) == 1 and has_landed(spelled, path, stamp)) or self._is_marker(path):
            return []
        return [key for key in self._keys(named) if not (stamp and has_landed(key, path, stamp))]

    def _is_marker(self, path: str) -> bool:
        """A marker is never landed. One that is also the control file is."""
        if self._marker is None or not _is_named_by(self._marker, path):
            return False
        return not any(_is_named_by(control, path) for control in self._templates[1:])

    def _keys(self, named: Sequence[tuple[str, str]]) -> list[str]:
        by = self._partitioning.by
        if self._partitioning.calendar is None:
            return [value for _, value in named]
        return [Partition(period, by, value).key for text, value in named if (period := self._period(text))]

    def _parse_period(self, text: str) -> Period | None:
        """The period that a path names, if the contract has it and it has begun."""
        assert self._partitioning.calendar
        with suppress(UsageError):
            return self._partitioning.calendar.parse(text, self._now)
        return None


def _is_named_by(template: _Template, path: str) -> bool:
    folder = f"{template.top}/"
    return path.startswith(folder) and bool(template.whole.fullmatch(path, len(folder)))


def _stamp(file: Found) -> str | None:
    assert file and not isinstance(file, OSError)
    try:
        return stamp_of(file.stat())
    except OSError:
        return None
