"""The files of one Iceberg table, wherever its catalog keeps them."""

from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector, LocalFileSystem
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import Table

from gate_pipeline.files import durable
from gate_pipeline.files.digests import file_digest, stream_digest
from gate_pipeline.files.fencing import require_locks
from gate_pipeline.files.locations import Location


class Warehouse:
    """Takes files by their URLs. Those that the gate writes carry a part of the table's UUID in their path.

    So it never deletes another's, not even of a table that was renamed and still lies in the same folder.
    """

    def __init__(self, table: Table) -> None:
        self._root = table.location().rstrip("/")
        self._mark = table.metadata.table_uuid.hex[:8]
        self._data = f"{self._root}/data/gate-{self._mark}"
        # PyIceberg's interface for files cannot list them, and Arrow's can.
        io = table.io if isinstance(table.io, PyArrowFileIO) else PyArrowFileIO(table.io.properties)
        scheme, host, self._root_path = io.parse_location(self._root, io.properties)
        self._files = io.fs_by_scheme(scheme, host)
        self._is_local = isinstance(self._files, LocalFileSystem)

    def data_url(self, path: str) -> str:
        return f"{self._data}/{path}"

    def manifest_url(self, prefix: str = "", suffix: str = "") -> str:
        """A new name, in the usual form: some catalogs refuse any other."""
        return f"{self._root}/metadata/{prefix}{self._mark}{str(uuid4())[8:]}{suffix}.avro"

    def own_manifests(self) -> dict[str, int]:
        found = self._sizes(f"{self._root}/metadata").items()
        return {url: size for url, size in found if url.endswith(".avro") and self._is_marked(url)}

    def own_data_files(self) -> dict[str, int]:
        return self._sizes(self._data)

    def name(self, url: str) -> str:
        return url.removeprefix(f"{self._root}/")

    def footer(self, url: str) -> tuple[pq.FileMetaData, int]:
        """A Parquet file's footer and size."""
        with self._files.open_input_file(self._path(url)) as file:
            return pq.read_metadata(file), file.size()

    def digest(self, url: str) -> str | None:
        """The file's SHA-256, or None if it is missing."""
        try:
            with self._files.open_input_file(self._path(url)) as file:
                return stream_digest(file)
        except FileNotFoundError:
            return None

    def copy_exact(self, source: Location, url: str, sha256: str) -> bool:
        """Give the file the source's bytes, if they have that digest."""
        if self._is_local:
            return durable.copy_exact(source, Path(self._path(url)), sha256)
        # Arrow cannot abandon an upload, so the source is checked before it as well as during it.
        if file_digest(source) != sha256:
            return False
        require_locks()
        with source.open("rb") as reader, self._files.open_output_stream(self._path(url)) as writer:
            is_intact = stream_digest(reader, writer.write) == sha256
        if not is_intact:
            self.delete(url)
        return is_intact

    def copy_with_ids(self, source: Location, url: str, schema: Schema) -> bool:
        """Write the source's rows with the schema's field ids, and say whether they read back the same."""
        require_locks()
        with self._files.open_output_stream(self._path(url)) as file:
            writer = None
            for rows in _row_groups_as(source, schema):
                writer = writer or pq.ParquetWriter(file, rows.schema, store_decimal_as_integer=True)
                writer.write_table(rows)
            assert writer
            writer.close()
        self.flush(url)
        return self.has_rows_of(source, url, schema)

    def has_rows_of(self, source: Location, url: str, schema: Schema) -> bool:
        """Whether the file is what `copy_with_ids` writes."""
        try:
            with self._files.open_input_file(self._path(url)) as file:
                found, start = pq.ParquetFile(file), 0
                for number, rows in enumerate(_row_groups_as(source, schema)):
                    if not found.read_row_group(number).equals(rows):
                        return False
                    start += rows.num_rows
                return bool(found.metadata.num_rows == start)
        except (FileNotFoundError, pa.ArrowInvalid, IndexError):
            return False

    def flush(self, url: str) -> None:
        """Force a file to disk: PyIceberg syncs nothing."""
        if self._is_local and url.startswith(f"{self._root}/"):
            durable.flush(path := Path(self._path(url)))
            durable.flush(path.parent)

    def delete(self, url: str) -> None:
        if self._is_local:
            durable.remove(Path(self._path(url)))
        else:
            require_locks()
            self._files.delete_file(self._path(url))

    def _path(self, url: str) -> str:
        return f"{self._root_path}/{self.name(url)}"

    def _is_marked(self, url: str) -> bool:
        return f"-{self._mark}-" in f"-{url.rpartition('/')[2]}"

    def _sizes(self, folder: str) -> dict[str, int]:
        path = self._path(folder)
        entries = self._files.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
        return {f"{folder}{entry.path.removeprefix(path)}": entry.size for entry in entries if entry.is_file}


def _row_groups_as(source: Location, schema: Schema) -> Iterator[pa.Table]:
    """The file's rows, in those of the schema's columns that it has. There is always a group, if only an empty one."""
    with source.open("rb") as reader:
        file = pq.ParquetFile(reader)
        wanted = pa.schema(field for field in schema_to_pyarrow(schema) if field.name in file.schema_arrow.names)
        groups = (file.read_row_group(number) for number in range(file.num_row_groups))
        for rows in groups if file.num_row_groups else [file.read()]:
            yield rows.select(wanted.names).cast(wanted)
