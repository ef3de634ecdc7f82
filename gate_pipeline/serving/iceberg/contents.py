"""The files that a snapshot should name, and copying them into the warehouse."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from gate_pipeline.common import progress
from gate_pipeline.errors import GateError
from gate_pipeline.files.digests import digest_if_exists
from gate_pipeline.serving.contents import Originals
from gate_pipeline.serving.external import ExternalTarget
from gate_pipeline.serving.iceberg.statistics import file_statistics
from gate_pipeline.serving.iceberg.warehouse import Warehouse
from gate_pipeline.serving.tables import Copy, Table


def pinned_copies(target: ExternalTarget, release: int, only: str | None) -> list[Copy]:
    """What a pin keeps. That is each delivery's own files, and never a compaction."""
    table, pointers = target.table_at(release), target.store.ledger.served(target.dataset, release)
    return [copy for pointer in pointers for copy in table.copies(pointer) if only in (None, copy.partition)]


@dataclass
class Contents:
    """The files of one snapshot, each known by its URL."""

    target: ExternalTarget
    warehouse: Warehouse
    table: Table
    copies: list[Copy]
    #: If given, the files are not copied but written again with this schema's field ids.
    rewritten_as: Schema | None = None

    def __post_init__(self) -> None:
        self._originals = Originals(self.target.store, self.target.dataset)
        self.files = {self.warehouse.data_url(self._path(copy)): copy for copy in self.copies}

    def is_intact(self, url: str) -> bool:
        copy = self.files[url]
        if self.rewritten_as is None:
            return self.warehouse.digest(url) == self._originals.digest(copy)
        original = self._originals.file(copy)
        return self._has_original(copy) and self.warehouse.has_rows_of(original, url, self.rewritten_as)

    def restore(self, url: str) -> bool:
        """Write the file unless it is there and intact. False if its original is damaged."""
        copy = self.files[url]
        original = self._originals.file(copy)
        if self.is_intact(url):
            return True
        if self.rewritten_as is None:
            return original.is_file() and self.warehouse.copy_exact(original, url, self._originals.digest(copy))
        return self._has_original(copy) and self.warehouse.copy_with_ids(original, url, self.rewritten_as)

    def upload(self, urls: Collection[str]) -> None:
        with progress.task(self.target.label, len(urls)) as advance:
            for url in urls:
                if not self.restore(url):
                    raise GateError(
                        f"{self._originals.file(self.files[url])} is missing, or has changed since it was audited, "
                        f"so it was not served. Run: gate repair {self.target.dataset}"
                    )
                advance(1)

    def dropped_columns(self, urls: Iterable[str]) -> Iterator[pa.Field]:
        """The columns that these files hold and the table has not. PyIceberg reads no file with an unmapped one."""
        served = {name.lower() for name in self.table.schema.names}
        for layout, url in {self.files[url].layout: url for url in urls}.items():
            if any(name.lower() not in served for name, _ in layout):
                footer, _ = self.warehouse.footer(url)
                yield from (field for field in footer.schema.to_arrow_schema() if field.name.lower() not in served)

    def data_file(self, url: str, schema: Schema, described: Collection[str]) -> DataFile:
        """The file's entry in a manifest, with statistics of the `described` columns."""
        footer, size = self.warehouse.footer(url)
        return DataFile.from_args(
            2,  # The format's version.
            content=DataFileContent.DATA,
            file_path=url,
            file_format=FileFormat.PARQUET,
            # The files lack this column, so readers take its value from here.
            partition=Record(*(self.files[url].partition for _ in self.table.partition_columns)),
            record_count=footer.num_rows,
            file_size_in_bytes=size,
            **file_statistics(footer, schema, described),
        )

    def _path(self, copy: Copy) -> str:
        path = PurePosixPath(copy.path)
        if self.table.contract.delivery.merges:
            # Most files of a merged table are those of the last one. Named by their bytes, they need no new copy.
            path = path.with_name(f"{PurePosixPath(copy.name).stem}-{self._originals.digest(copy)[:24]}.parquet")
        return f"schema-{self.rewritten_as.schema_id}/{path}" if self.rewritten_as else str(path)

    def _has_original(self, copy: Copy) -> bool:
        return digest_if_exists(self._originals.file(copy)) == self._originals.digest(copy)
