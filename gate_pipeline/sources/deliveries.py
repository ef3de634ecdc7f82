"""Find the deliveries of a dataset in mode append or merge, and name them: at its source, or among what is given."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gate_pipeline.contract.locations import names_partition, source_template
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition, partitioning_of
from gate_pipeline.contract.units import delivery_unit
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files import stamps
from gate_pipeline.files.digests import digest, file_digest
from gate_pipeline.files.locations import Location, is_within, relative
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.records.events import Landed
from gate_pipeline.sources import paths
from gate_pipeline.sources.frames import is_frame
from gate_pipeline.store import landings
from gate_pipeline.store.landings import Origin
from gate_pipeline.store.repeats import files_settled_as_partition
from gate_pipeline.store.store import Store

_MAX_NAME = 1000


@dataclass(frozen=True)
class Offer:
    """One delivery, before it lands."""

    name: str
    #: The partition that its path or its sender names, if any.
    partition: str | None = None
    #: None asks for its latest landing again.
    files: Delivery | None = None
    origin: Origin = "source"
    #: Whether someone chose the name, rather than its following from a file's.
    named: bool = False
    #: Why it cannot land. It is raised when its turn comes, so that it stops no other delivery.
    problem: UsageError | OSError | None = None

    @property
    def unit(self) -> str:
        return delivery_unit(self.name)


def fixed_part(contract: Contract) -> Location:
    """The folder of `source.path` above its first wildcard or placeholder."""
    template = source_template(contract, "path")
    if varying := re.search(r"[*?{]", template):
        return paths.locate(contract, template[: template.rfind("/", 0, varying.start()) + 1] or ".")
    whole = paths.locate(contract, template)
    return whole if template.endswith("/") or whole.is_dir() else whole.parent


def delivery_name(contract: Contract, path: Location) -> str:
    """The name of the delivery that is this file or marked folder at the source."""
    return _name_below(path, fixed_part(contract))


def _name_below(path: Location, folder: Location) -> str:
    return _as_text(relative(path, folder) if path != folder and is_within(path, folder) else path.name)


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def require_name(name: str) -> str:
    if not name.strip() or len(name) > _MAX_NAME or re.search(r"[\x00-\x1f\x7f]", name):
        raise UsageError(f"A delivery's name is 1 to {_MAX_NAME:,} characters on one line. Give another.")
    return _as_text(name)


def at_source(contract: Contract, now: datetime, partition: str | None = None) -> list[Offer]:
    """The finished deliveries at `source.path`, by name. With `partition`, not those whose path names another."""
    if not contract.source.path:
        return []
    partitions: Sequence[Partition | None] = [None]
    if names_partition(contract, "path"):
        partitions = (
            [partitioning_of(contract).find(partition)] if partition else paths.partitions_at_source(contract, now)
        )
    offers = [offer for each in partitions for offer in _of_partition(contract, each)]
    return sorted(offers, key=lambda offer: offer.name)


def listable_at_source(contract: Contract, now: datetime, partitions: Sequence[str] | None) -> list[Offer]:
    """`at_source` for some partitions or all. One that cannot be listed gives an offer that only says why."""
    if not (contract.source.path and names_partition(contract, "path")):
        return at_source(contract, now)
    offers = []
    for key in [each.key for each in paths.partitions_at_source(contract, now)] if partitions is None else partitions:
        try:
            offers += at_source(contract, now, key)
        except (UsageError, OSError) as problem:
            offers.append(Offer(key, key, problem=problem))
    return offers


def find_at_source(contract: Contract, names: Iterable[str], now: datetime) -> dict[str, Offer]:
    """Those of the named deliveries that lie at the source. Only the partitions that their names give are listed."""
    wanted = set(names)
    if not (contract.source.path and wanted):
        return {}
    keys = {partition_in_name(contract, name) for name in wanted}
    found = (offer for key in ([None] if None in keys else keys) for offer in at_source(contract, now, key))
    return {offer.name: offer for offer in found if offer.name in wanted}


def partition_in_name(contract: Contract, name: str) -> str | None:
    """The partition that a delivery of that name would have at the source."""
    if not (contract.partition and paths.known_source_path(contract) and names_partition(contract, "path")):
        return None
    partition = paths.partition_named(contract, paths.partition_template(contract), fixed_part(contract) / name)
    return partition.key if partition else None


def _of_partition(contract: Contract, partition: Partition | None) -> list[Offer]:
    path, control = source_template(contract, "path"), source_template(contract, "control")
    ready = paths.marker_template(contract)
    # Before the files, so that those of a folder which is marked meanwhile are not taken for all of them.
    markers = paths.matching_for(contract, ready, partition, markers=True) if ready else []
    controls = paths.matching_for(contract, control, partition) if control else []
    files = paths.files_at_source(contract, partition, {*markers, *controls})
    paths.require_one_value(contract, partition, files)
    key, top = partition.key if partition else None, fixed_part(contract)
    if not ready:
        return [offer_of(contract, _name_below(file, top), key, [file]) for file in files]
    return [
        offer_of(contract, _folder_name(contract, folder, key), key, own, (folder, controls))
        for folder, own in _by_marked_folder(files, markers, _lies_with_files(path, ready)).items()
    ]


def offer_of(
    contract: Contract,
    name: str,
    partition: str | None,
    files: Sequence[Location],
    controls: tuple[Location, Sequence[Location]] | None = None,
) -> Offer:
    """Files at the source as a delivery. `controls` has their marked folder, and the control files to choose from."""
    try:
        return Offer(
            name, partition, Delivery(paths.named_inputs(contract, files), controls and _control_of(*controls))
        )
    except UsageError as problem:
        return Offer(name, partition, Delivery([Input(file.name, file) for file in files]), problem=problem)


def _folder_name(contract: Contract, folder: Location, partition: str | None) -> str:
    """A marked folder's name. If several partitions keep their files in it, each has a delivery of its own."""
    top = fixed_part(contract)
    name = _name_below(folder, top)
    if partition is None or (folder != top and partition_in_name(contract, name) == partition):
        return name
    return partition if folder == top else f"{name}/{partition}"


def _lies_with_files(path: str, marker: str) -> bool:
    """Whether the marker's own folder tells which files it is for, rather than only its placeholders."""
    folder = posixpath.dirname(marker)
    is_above = not folder or f"{path}/".startswith(f"{folder}/")
    return is_above and "{" not in path.removeprefix(folder) + posixpath.basename(marker)


def _by_marked_folder(
    files: Sequence[Location], markers: Sequence[Location], with_files: bool
) -> dict[Location, list[Location]]:
    marked = {marker.parent for marker in markers}
    folders: defaultdict[Location, list[Location]] = defaultdict(list)
    for file in files if markers else ():
        folder = next((each for each in file.parents if each in marked), None) if with_files else file.parent
        if folder is not None:
            folders[folder].append(file)
    return folders


def _control_of(folder: Location, controls: Sequence[Location]) -> Input | None:
    own = [file for file in controls if is_within(file, folder)]
    if len(own) > 1:
        raise UsageError(
            f"source.control names {len(own)} files in one delivery, such as {own[0].name}. It must name one."
        )
    # One that lies elsewhere can only be the whole partition's, and not another delivery's.
    own = own or [file for file in controls if len(controls) == 1 and file.parent.parent != folder.parent]
    return Input(own[0].name, own[0]) if own else None


def from_data(
    contract: Contract, data: paths.Data, partition: str | None, name: str | None, spare: Path
) -> list[Offer]:
    """The deliveries that a user hands over: one under `name`, or else one for each file, folder or frame."""
    known = partitioning_of(contract).find(partition)
    if name is not None:
        files = paths.delivery_from_data(contract, data, known, spare)
        return [Offer(name, partition or partition_in_name(contract, name), files, "file", named=True)]
    if is_frame(data):
        files = paths.delivery_from_data(contract, data, known, spare)
        content = file_digest(files.files[0].path)
        return [Offer((digest([partition, content]) if partition else content)[:16], partition, files, "file")]
    given = paths.given_paths(contract, data)
    if contract.source.ready:
        groups = [[path] for path in given] if all(path.is_dir() for path in given) else [given]
        offers = [_given_together(contract, group, known, spare) for group in groups]
    else:
        folders = [path for path in given if path.is_dir()]
        offers = [_given_alone(contract, file, folders, partition) for file in paths.files_given(given)]
    if not offers:
        raise MissingDelivery("no data files among what was given")
    _require_distinct(offers)
    return sorted(offers, key=lambda offer: offer.name)


def _given_alone(contract: Contract, file: Location, folders: Sequence[Location], partition: str | None) -> Offer:
    files = Delivery(paths.named_inputs(contract, [file]))
    if paths.is_at_source(contract, file):  # Or the source would bring it a second time.
        name = delivery_name(contract, file)
        return Offer(name, partition or partition_in_name(contract, name), files, "file")
    top = next((folder for folder in folders if is_within(file, folder)), file.parent)
    return Offer(_name_below(file, top), partition, files, "file")


def _given_together(contract: Contract, given: Sequence[Location], partition: Partition | None, spare: Path) -> Offer:
    first = given[0]
    files = paths.delivery_from_data(contract, given, partition, spare)
    key = partition.key if partition else None
    if paths.is_at_source(contract, files.files[0].path):
        own = paths.partition_of(contract, files.files[0].path)
        name = _folder_name(contract, first if first.is_dir() else first.parent, own.key if own else None)
        return Offer(name, key or (own.key if own else None), files, "file")
    return Offer(_as_text(first.name if first.is_dir() else files.files[0].path.name), key, files, "file")


def _require_distinct(offers: Sequence[Offer]) -> None:
    seen = set()
    for offer in offers:
        if offer.name in seen:
            raise UsageError(
                f"Two of these are named {offer.name}, so one would replace the other. "
                "Give each in a run of its own, with --delivery."
            )
        seen.add(offer.name)


def is_new(store: Store, contract: Contract, offer: Offer) -> bool:
    """Whether a delivery at the source may be one that has not landed. It trusts stamps, and lands nothing."""
    if offer.files is None or offer.problem:
        return offer.problem is not None
    try:
        if store.ledger.last(contract.dataset, Landed, partition=offer.unit) is None:
            return not came_as_partition(store, contract, offer)
        return not landings.match_delivery(store, contract, offer.unit, offer.files, "source", trust_stamps=True)
    except FileNotFoundError:
        return False
    except OSError:
        return True  # Running it says what is wrong, and lets the other deliveries go on.


def came_as_partition(store: Store, contract: Contract, offer: Offer) -> bool:
    """Whether its files still lie at the source from when the dataset's mode was replace."""

    def is_settled(file: Input) -> bool:
        settled = files_settled_as_partition(store, contract.dataset, offer.partition, str(file.path))
        by_stamp = {each.stamp: each.sha256 for each in settled if each.stamp}
        return bool(settled) and stamps.likely_digest(file.path, by_stamp) in {each.sha256 for each in settled}

    files = offer.files.files if offer.files else ()
    return bool(files) and all(map(is_settled, files))
