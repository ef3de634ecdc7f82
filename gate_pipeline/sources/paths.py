"""Find a delivery: at the contract's source, among given paths, or in a frame."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from gate_pipeline.contract.locations import TIME_PARTS, expand, names_partition, source_template, unset_variables
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import SEPARATOR, Partition, key_order, partitioning_of
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files.delta_tables import without_replaced_rows
from gate_pipeline.files.listing import display_path, files_in, glob_locations, is_skipped, join, sort_key
from gate_pipeline.files.locations import Location, is_within, parse_location, relative
from gate_pipeline.files.remote.paths import RemotePath
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.intake.folder_columns import folder_column
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.settings import PathLike
from gate_pipeline.sources.frames import is_frame, write_frame

#: One path or URL, several, or anything with the Arrow stream interface, such as a pandas or Polars frame.
Data = PathLike | Sequence[PathLike] | Any

_DIGITS = {"year": r"\d{4}", "month": r"\d\d", "day": r"\d\d", "hour": r"\d\d"}
_WILDCARDS = {"year": "????", "month": "??", "day": "??", "hour": "??", "partition": "????-??*"}
_KEY = r"\d{4}-\d\d(?:-\d\d(?:-\d\d:00(?:[+-]\d{4})?)?)?"


def fill_template(contract: Contract, template: str, partition: Partition | None) -> str:
    if partition is None:
        return template
    values = {"partition": partition.period.key if partition.period else partition.key}
    if partition.period:
        local = partition.period.start.astimezone(contract.zone)
        values |= zip(TIME_PARTS, local.strftime("%Y %m %d %H").split(), strict=True)
    if partition.by and partition.value:
        values[partition.by] = partition.value
    return _fill(template, values)


def _fill(template: str, texts: Mapping[str, str]) -> str:
    return re.sub(r"\{(\w+)\}", lambda match: texts[match[1]], template)


def locate(contract: Contract, path: str) -> Location:
    """A path or a pattern of the contract's, from its folder and with its connection."""
    return join(contract.folder, path, contract.source.connection)


def matching(contract: Contract, pattern: str, markers: bool = False) -> list[Location]:
    return glob_locations(contract.folder, pattern, markers, contract.source.connection)


def is_on_web(contract: Contract) -> bool:
    """Whether the source is on a web server. That need not list its folders, so each partition is asked for."""
    return source_template(contract, "path").startswith("https://")


def matching_for(
    contract: Contract, template: str, partition: Partition | None, markers: bool = False
) -> list[Location]:
    return matching(contract, fill_template(contract, template, partition), markers)


def _shown(contract: Contract, template: str, partition: Partition | None) -> str:
    return display_path(locate(contract, fill_template(contract, template, partition)))


def why_no_files(contract: Contract, partition: Partition | None) -> str:
    return f"no files at {_shown(contract, source_template(contract, 'path'), partition)}"


def files_at_source(contract: Contract, partition: Partition | None, others: Collection[Location]) -> list[Location]:
    """The finished files at `source.path`, each once, without the markers and control files that `others` has."""
    path = source_template(contract, "path")
    listed = without_replaced_rows(
        lambda: [file for found in matching_for(contract, path, partition) for file in files_in(found)]
    )
    return [file for file in dict.fromkeys(listed) if file not in others]


def find_delivery(contract: Contract, partition: Partition | None) -> Delivery:
    """The partition's delivery at the source. Raises `MissingDelivery`, which says where it looked."""
    control = control_at_source(contract, partition)
    ready = marker_template(contract)
    markers = matching_for(contract, ready, partition, markers=True) if ready else []
    files = files_at_source(contract, partition, {*markers, *([control.path] if control else [])})
    if not files:
        raise MissingDelivery(why_no_files(contract, partition))
    if ready and not markers:
        raise MissingDelivery(f"the files are not complete until {_shown(contract, ready, partition)} exists")
    require_one_value(contract, partition, files)
    return Delivery(named_inputs(contract, files), control)


def require_one_value(contract: Contract, partition: Partition | None, files: Sequence[Location]) -> None:
    """Refuse a file that two values would take: `{region}_*.csv` gives eu_west_1.csv to eu and to eu_west."""
    if not (partition and partition.by):
        return
    template = source_template(contract, "path")
    others = [value for value in partitioning_of(contract).values if value != partition.value]
    for file in files if others else ():
        if found := _match(contract, template, file, others):
            raise UsageError(
                f"source.path gives {display_path(file)} to both {partition.value} and {found[1]}. "
                f"Put {{{partition.by}}} in a folder of its own, or set it off so that only one value fits."
            )


def marker_template(contract: Contract) -> str:
    """`source.ready`, or nothing. A marker given as a bare name lies in the folder of the files."""
    if not contract.source.ready:
        return ""
    path, marker = source_template(contract, "path"), source_template(contract, "ready")
    return marker if "/" in marker else posixpath.join(posixpath.dirname(path.rstrip("/")), marker)


def partition_template(contract: Contract) -> str:
    """`source.path` only as deep as its last placeholder."""
    return re.sub(r"(?<=\})([^/{]*)/[^{]*$", r"\1", source_template(contract, "path"))


def control_at_source(contract: Contract, partition: Partition | None) -> Input | None:
    written = expand(contract, contract.source.control or "", lambda _: "x")
    if not written or (contract.partition and partition is None and re.search(r"\{\w+\}", written)):
        return None
    files = matching_for(contract, source_template(contract, "control"), partition)
    if len(files) > 1:
        raise UsageError(f"source.control names {len(files)} files, such as {files[0].name}. It must name one.")
    return Input(files[0].name, files[0]) if files else None


def delivery_from_data(contract: Contract, data: Data, partition: Partition | None, spare: Path) -> Delivery:
    """The delivery that a user hands over. A frame is written to a file in `spare`, unchanged."""
    if is_frame(data):
        return Delivery([write_frame(contract, data, spare)], control_at_source(contract, partition))
    paths = given_paths(contract, data)
    files = files_given(paths)
    controls = [file for file in files if _is_control(contract, file)]
    files = [file for file in files if file not in controls]
    if len(controls) > 1:
        raise UsageError(f"{len(controls)} of these files are named like the control file. Give one.")
    if not files:
        raise MissingDelivery(f"no data files in {', '.join(map(display_path, paths)) or 'the empty list'}")
    control = Input(controls[0].name, controls[0]) if controls else control_at_source(contract, partition)
    return Delivery(named_inputs(contract, files), control)


def given_paths(contract: Contract, data: Data) -> list[Location]:
    listed: list[Any] = list(data) if isinstance(data, list | tuple | set | Iterator) else [data]
    if not all(isinstance(each, str | os.PathLike | Location) for each in listed):
        raise UsageError(f"Give file paths, or an Arrow, pandas or Polars frame, not a {type(data).__name__}.")
    return require_existing(listed, [contract])


def files_given(paths: Sequence[Location]) -> list[Location]:
    """The files at these paths. Several may have come from a shell's wildcard, so they are sifted like a source's."""
    if len(paths) == 1:
        return files_in(paths[0])
    finished = [path for path in paths if not is_skipped(path)]
    return without_replaced_rows(lambda: list(dict.fromkeys(file for path in finished for file in files_in(path))))


def require_existing(named: Iterable[PathLike | Location], contracts: Sequence[Contract] = ()) -> list[Location]:
    """The given paths. One on the server of a contract's source gets that contract's connection."""
    paths = [_with_connection(parse_location(each), contracts) for each in named]
    for path in paths:
        if not path.exists():
            raise UsageError(f"There is no file {display_path(path)}.")
    return paths


def _with_connection(path: Location, contracts: Sequence[Contract]) -> Location:
    if isinstance(path, RemotePath) and not path.connection:
        for contract in contracts:
            if contract.source.connection and f"{known_source_path(contract)}/".startswith(f"{path.origin}/"):
                return locate(contract, str(path))
    return path


def _is_control(contract: Contract, file: Location) -> bool:
    """Whether a file is the control file, by its name, and by its folders too if the data files are named alike."""
    if not contract.source.control:
        return False
    control = Path(_template_or_wildcards(contract, "control")).parts
    data = Path(_template_or_wildcards(contract, "path")).parts or control
    alike = "{" in control[-1] and fnmatchcase(control[-1], data[-1])
    depth = next((n for n in range(2, len(control) + 1) if alike and control[-n:-1] != data[-n:-1]), 1)
    pattern = template_regex(contract, "/".join(control[-depth:]), partitioning_of(contract).values)
    return bool(re.fullmatch(pattern, "/".join(Path(str(file)).parts[-depth:])))


def _template_or_wildcards(contract: Contract, key: str) -> str:
    """A source's template, for files that are handed over: their sender need not have its variables."""
    written = getattr(contract.source, key) or ""
    if unset_variables(contract, written):
        return expand(contract, written, lambda _: "*")
    return source_template(contract, key)


def known_source_path(contract: Contract) -> str | None:
    """`source.path` with its variables read. None if there is none, or if this machine does not have them."""
    written = contract.source.path
    return source_template(contract, "path") if written and not unset_variables(contract, written) else None


def named_inputs(contract: Contract, files: Iterable[Location]) -> list[Input]:
    """Each file named from the folder that they share, so that a moved delivery is the same delivery."""
    ordered = sorted(files, key=sort_key)
    for file in ordered:
        if not file.is_file():
            raise UsageError(f"{display_path(file)} is not a regular file. Save the data to a file first.")
    shared = next((folder for folder in ordered[0].parents if all(is_within(file, folder) for file in ordered)), None)
    if shared is None:
        raise UsageError("The files of one delivery must all lie on local disk, or all in one bucket or on one server.")
    # A folder like region=eu gives a column its value, so it stays in the name even if all the files share it.
    names = NameMatcher(contract.columns)
    for folder in (shared, *shared.parents):
        if folder_column(folder.name, names):
            shared = folder.parent
    _require_unclassified(contract, {folder.name for file in ordered for folder in file.parents}, names)
    return [Input(os.fsencode(relative(file, shared)).decode(errors="backslashreplace"), file) for file in ordered]


def _require_unclassified(contract: Contract, folders: Iterable[str], names: NameMatcher) -> None:
    given = {folder_column(folder, names) for folder in folders}
    for column in contract.columns:
        if column.classified and column.name in given:
            raise UsageError(
                f"Folders named {column.name}=... hold values of a classified column, and every report shows the names "
                "of files. Nothing was landed. Put the column in the files, and rename the folders."
            )


def partitions_at_source(contract: Contract, now: datetime) -> list[Partition]:
    """Every partition that has begun and has a file or folder at `source.path`."""
    if is_on_web(contract):
        return [each for each in partitioning_of(contract).between(None, None, now) if _may_be_there(contract, each)]
    template = partition_template(contract)  # So that one partition's unreadable folder hides no other partition.
    partitioning = partitioning_of(contract)
    partitions = set()
    # A value at a time, so that other folders beside theirs are never listed.
    for value in partitioning.values or [""]:
        texts = _WILDCARDS if partitioning.calendar else {"partition": value}
        pattern = _fill(template, texts | {partitioning.by or "": value})
        partitions |= {partition_named(contract, template, path) for path in matching(contract, pattern)}
    begun = (partition for partition in partitions if partition and partition.has_begun(now))
    return sorted(begun, key=lambda partition: key_order(partition.key))


def _may_be_there(contract: Contract, partition: Partition) -> bool:
    try:
        return bool(matching_for(contract, source_template(contract, "path"), partition))
    except OSError:
        return True  # Running it says what is wrong, and lets the other partitions go on.


def template_regex(contract: Contract, template: str, values: Sequence[str], period: str = _KEY) -> str:
    """A path with wildcards and placeholders as a regular expression, with a group for each placeholder."""
    any_value = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    forms = {**_DIGITS, "partition": period if partitioning_of(contract).calendar else any_value}
    if contract.partitioned_by:
        forms[contract.partitioned_by] = any_value
    seen: set[str] = set()

    def translate(token: str) -> str:
        name = token[1:-1]
        if token[:1] == "{" and name in forms:
            repeated = name in seen
            seen.add(name)
            return f"(?P={name})" if repeated else f"(?P<{name}>{forms[name]})"
        return {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}.get(token) or re.escape(token)

    return "".join(map(translate, re.split(r"(\{\w+\}|\*\*/?|[*?])", template)))


def partition_of(contract: Contract, path: Location) -> Partition | None:
    """The partition whose `source.path` names this file or folder, if there is one."""
    template = names_partition(contract, "path") and known_source_path(contract)
    return partition_named(contract, template, path) if template else None


def partition_named(contract: Contract, template: str, path: Location) -> Partition | None:
    partitioning = partitioning_of(contract)
    if found := _match(contract, template, path, partitioning.values):
        with suppress(UsageError):
            return partitioning.parse(SEPARATOR.join(filter(None, found)))
    return None


def is_at_source(contract: Contract, path: Location) -> bool:
    """Whether `source.path` names this file, or a folder that holds it."""
    template = known_source_path(contract)
    return bool(template and _fit(contract, template, path, partitioning_of(contract).values))


def _fit(contract: Contract, template: str, path: Location, values: Sequence[str]) -> re.Match[str] | None:
    pattern = template_regex(contract, str(locate(contract, template)), values)
    return re.fullmatch(f"{pattern}(?:/.*)?", str(parse_location(path)))


def _match(contract: Contract, template: str, path: Location, values: Sequence[str]) -> tuple[str, str] | None:
    """The period and the value that a path gives to the template's placeholders, each empty if it has none."""
    match = _fit(contract, template, path, values)
    if match is None:
        return None
    parts = match.groupdict()
    value = parts.get(contract.partitioned_by or "", "")
    if partitioning_of(contract).calendar is None:
        return "", value or parts["partition"]
    return parts.get("partition") or "-".join(parts[name] for name in TIME_PARTS if name in parts), value
