"""Which contract each file in a folder belongs to: by `source.path`, or else by name."""

import re
from collections import defaultdict
from collections.abc import Sequence

from gate_pipeline.contract.locations import SOURCE_KEYS, source_template
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import Partition, key_order, partitioning_of
from gate_pipeline.errors import MissingDelivery, UsageError
from gate_pipeline.files.listing import display_path, files_in
from gate_pipeline.files.locations import Location, is_local, is_within
from gate_pipeline.producer.check import CheckResult, check_delivery, missing_result
from gate_pipeline.producer.groups import check_groups
from gate_pipeline.settings import PathLike
from gate_pipeline.sources.paths import (
    files_given,
    fill_template,
    find_delivery,
    known_source_path,
    locate,
    matching,
    partition_of,
    require_existing,
)


def check_deliveries(
    given: Sequence[PathLike], contracts: Sequence[Contract], partition: str | None = None
) -> tuple[list[CheckResult], list[Location]]:
    """Audit each delivery among the paths under its own contract. Also returns the files that have none."""
    paths = require_existing(given, contracts)
    contract_files = {file for contract in contracts for file in contract.origin.texts}
    listed = dict.fromkeys(files_given(paths))
    files = [file for file in listed if file not in contract_files]
    at_source = {contract.name: _source_files(contract, paths) for contract in contracts}
    claimed = {file for found in at_source.values() for file in found}
    named: dict[str, dict[Location, list[Location]]] = defaultdict(lambda: defaultdict(list))
    unmatched = []
    for file in files:
        if file in claimed:
            continue
        if match := _match_by_name(file, contracts, paths):
            owner, delivery = match
            named[owner.name][delivery].append(file)
        else:
            unmatched.append(file)
    results = []
    for contract in contracts:
        key = partition if contract.partition else None
        wanted = partitioning_of(contract).parse(key) if key else None
        partitions = {each for file in files for each in at_source[contract.name].get(file, ())}
        partitions = {each for each in partitions if wanted in (None, each)}
        for path in paths:  # A file that was asked for by name must never pass unchecked.
            if path in at_source[contract.name] and partitions.isdisjoint(at_source[contract.name][path]):
                raise UsageError(f"{display_path(path)} is not in partition {key}. Leave out the file, or --partition.")
        ordered = sorted(partitions, key=lambda each: key_order(each.key if each else ""))
        found = [_check_partition(contract, each) for each in ordered]
        found += [check_delivery(group, contract, key) for group in named[contract.name].values()]
        if not found and (folder := _expected_folder(contract, paths)):
            found = [missing_result(contract, key, f"no file in {display_path(folder)} is named for {contract.name}")]
        results += found
    return check_groups(results), unmatched


def _source_files(contract: Contract, given: Sequence[Location]) -> dict[Location, list[Partition | None]]:
    """The files that `source` names, each with the partitions whose delivery it is part of."""
    partitions_of: dict[Location, list[Partition | None]] = defaultdict(list)
    source_path = known_source_path(contract)
    if not source_path:
        return partitions_of
    source = locate(contract, source_path)
    # A producer who checks local files may have no way into the bucket.
    if not is_local(source) and not any(path.parts[0] == source.parts[0] for path in given):
        return partitions_of
    any_partition = re.sub(r"(\{\w+\})+", "?*", source_path)
    partitions = {partition_of(contract, path) for path in matching(contract, any_partition)}
    if contract.partition:
        partitions.discard(None)
    for each in partitions:
        for template in filter(None, (source_template(contract, key) for key in SOURCE_KEYS)):
            for path in matching(contract, fill_template(contract, template, each)):
                for file in files_in(path):
                    partitions_of[file].append(each)
    return partitions_of


def _check_partition(contract: Contract, partition: Partition | None) -> CheckResult:
    """Audit a whole delivery even if only one of its files was given, as totals and keys hold across them."""
    key = partition.key if partition else None
    try:
        return check_delivery([file.path for file in find_delivery(contract, partition).files], contract, key)
    except MissingDelivery as error:
        return missing_result(contract, key, str(error))


def _match_by_name(
    file: Location, contracts: Sequence[Contract], given: Sequence[Location]
) -> tuple[Contract, Location] | None:
    """The contract that a file or its folder is named for, and the path that identifies the file's delivery."""

    def named(text: str, exactly: bool) -> Contract | None:
        words = re.sub(r"[\W_]+", "_", text.lower())
        # A stage's number may come before the name, and a date after it.
        around = "{}" if exactly else r"(\d+_)?{}(_\d.*)?"
        fits = [contract for contract in contracts if re.fullmatch(around.format(contract.dataset), words)]
        return max(fits, key=lambda contract: len(contract.dataset), default=None)

    folders = [path for path in file.parents if path == file.parent or any(is_within(path, root) for root in given)]
    stem = named(file.name.partition(".")[0], False)
    folder = next(filter(None, (named(path.name, True) for path in folders)), None)
    if folder and stem in (None, folder):
        return folder, file.parent
    return (stem, file) if stem else None


def _expected_folder(contract: Contract, paths: Sequence[Location]) -> Location | None:
    """The given folder, if any, that should hold the dataset. A stage that wrote nothing there must not pass."""
    folders = [path for path in paths if path.is_dir()]
    source_path = known_source_path(contract)
    if not source_path:
        return next(iter(folders), None)
    source = locate(contract, source_path)
    return next((folder for folder in folders if is_within(source, folder)), None)
