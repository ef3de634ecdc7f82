"""Which contract each file in a folder belongs to: by `source.path`, or else by name."""

import re
from collections import defaultdict
from collections.abc import Sequence

from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Calendar, Partition
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files.listing import display_path, files_in, join, matching
from gate_pipeline.files.locations import Location, within
from gate_pipeline.files.s3.objects import S3Path
from gate_pipeline.producer.check import Checked, checked, missing
from gate_pipeline.settings import PathLike
from gate_pipeline.sources import paths
from gate_pipeline.sources.paths import fill_template, partition_of, require_existing


def check_each(
    given: Sequence[PathLike], contracts: Sequence[Contract], partition: str | None = None
) -> tuple[list[Checked], list[Location]]:
    """Audit each delivery among the paths under its own contract. Also returns the files that have none."""
    paths = require_existing(given)
    own = {contract.origin.file for contract in contracts}
    files = [file for file in dict.fromkeys(file for path in paths for file in files_in(path)) if file not in own]
    at_source = {contract.name: _at_source(contract, paths) for contract in contracts}
    claimed = {file for found in at_source.values() for file in found}
    named: dict[str, dict[Location, list[Location]]] = defaultdict(lambda: defaultdict(list))
    strays = []
    for file in files:
        if file in claimed:
            continue
        if match := _by_name(file, contracts, paths):
            named[match[0].name][match[1]].append(file)
        else:
            strays.append(file)
    results = []
    for contract in contracts:
        key = partition if contract.partition else None
        wanted = Calendar(contract).partition(key) if key else None
        spans = {span for file in files for span in at_source[contract.name].get(file, ())}
        spans = {span for span in spans if wanted in (None, span)}
        for path in paths:  # A file that was asked for by name must never pass unchecked.
            if path in at_source[contract.name] and spans.isdisjoint(at_source[contract.name][path]):
                raise UsageError(f"{display_path(path)} is not in partition {key}. Leave out the file, or --partition.")
        found = [_whole(contract, span) for span in sorted(spans, key=lambda span: span.key if span else "")]
        found += [checked(group, contract, key) for group in named[contract.name].values()]
        if not found and (folder := _expected_in(contract, paths)):
            found = [missing(contract, key, f"no file in {display_path(folder)} is named for {contract.name}")]
        results += found
    return results, strays


def _at_source(contract: Contract, given: Sequence[Location]) -> dict[Location, list[Partition | None]]:
    """The files that `source` names, each with the partitions whose delivery it is part of."""
    found: dict[Location, list[Partition | None]] = defaultdict(list)
    if not contract.source.path:
        return found
    source = join(contract.folder, contract.source.path)
    # A producer who checks local files may have no way into the bucket.
    if isinstance(source, S3Path) and not any(within(path, S3Path(source.bucket)) for path in given):
        return found
    spans = {
        partition_of(contract, path)
        for path in matching(contract.folder, re.sub(r"(\{\w+\})+", "?*", contract.source.path))
    }
    for span in spans - {None} if contract.partition else spans:
        for template in filter(None, (contract.source.path, contract.source.control, contract.source.ready)):
            for path in matching(contract.folder, fill_template(contract, template, span)):
                for file in files_in(path):
                    found[file].append(span)
    return found


def _whole(contract: Contract, span: Partition | None) -> Checked:
    """One changed file is audited with the rest of its delivery, as totals and keys hold across them."""
    key = span.key if span else None
    try:
        return checked([file.path for file in paths.find_delivery(contract, span).files], contract, key)
    except MissingDelivery as error:
        return missing(contract, key, str(error))


def _by_name(
    file: Location, contracts: Sequence[Contract], given: Sequence[Location]
) -> tuple[Contract, Location] | None:
    """The contract that a file or its folder is named for, and what stands for the file's delivery."""

    def named(text: str, exactly: bool) -> Contract | None:
        words = re.sub(r"[\W_]+", "_", text.lower())
        # A stage's number may come before the name, and a date after it.
        around = "{}" if exactly else r"(\d+_)?{}(_\d.*)?"
        fits = [each for each in contracts if re.fullmatch(around.format(each.dataset), words)]
        return max(fits, key=lambda each: len(each.dataset), default=None)

    folders = [
        folder for folder in file.parents if folder == file.parent or any(within(folder, each) for each in given)
    ]
    stem = named(file.name.partition(".")[0], False)
    folder = next(filter(None, (named(each.name, True) for each in folders)), None)
    if folder and stem in (None, folder):
        return folder, file.parent
    return (stem, file) if stem else None


def _expected_in(contract: Contract, paths: Sequence[Location]) -> Location | None:
    """A stage that wrote nothing must not pass. A dataset that is delivered elsewhere is not expected here."""
    folders = [path for path in paths if path.is_dir()]
    if not contract.source.path:
        return next(iter(folders), None)
    source = join(contract.folder, contract.source.path)
    return next((folder for folder in folders if within(source, folder)), None)
