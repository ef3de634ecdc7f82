"""Copying the audited files of a release into a served table's folder."""

from functools import partial

import pyarrow.parquet as pq

from gate_pipeline.common import progress
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.files.locations import Location
from gate_pipeline.serving.contents import Originals
from gate_pipeline.serving.delta.log import ServedFile
from gate_pipeline.serving.delta.statistics import file_statistics
from gate_pipeline.serving.tables import Copy, Table
from gate_pipeline.store.file_jobs import PortableProgress, run_file_jobs
from gate_pipeline.store.store import Store


def copy_files(store: Store, dataset: str, copies: list[Copy], table: Table) -> list[ServedFile]:
    originals = Originals(store, dataset)
    jobs = [(originals.file(copy), table.folder / copy.path, originals.digest(copy)) for copy in copies]
    sizes = [_size(source, dataset) for source, _, _ in jobs]
    with progress.task("Publishing", sum(sizes)) as advance:
        copy_one = partial(_copy_one, PortableProgress(advance), frozenset(table.described))
        copied = run_file_jobs(store, table.contract, copy_one, jobs)
    served = []
    for (source, _, _), copy, size, statistics in zip(jobs, copies, sizes, copied, strict=True):
        if statistics is None:
            raise GateError(
                f"{source} has changed since it was audited, so it was not served. Run: gate repair {dataset}"
            )
        served.append(ServedFile(copy.path, copy.partition, statistics, size))
    return served


def _size(source: Location, dataset: str) -> int:
    try:
        return source.stat().st_size
    except FileNotFoundError:
        raise GateError(f"{source} is missing, so it was not served. Run: gate repair {dataset}") from None


def _copy_one(advance: PortableProgress, described: frozenset[str], job: tuple[Location, Location, str]) -> str | None:
    """The statistics of the copy. None, and no copy, unless the source has the audited bytes."""
    source, target, sha256 = job
    if not durable.copy_exact(source, target, sha256, advance):
        return None
    with target.open("rb") as reader:
        return file_statistics(pq.read_metadata(reader), described)
