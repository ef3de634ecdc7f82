"""A trouble of the machine is an error, and never a finding about the file."""

import gzip
import struct
import zlib

import pyarrow as pa
import pytest

from gate_pipeline.errors import GateError
from tests.support.intake import arrow, parquet, read, xlsx

COLUMNS = {"id": "integer"}
READERS = {
    "pyarrow.ipc.open_file": arrow({"id": [1]}),
    "pyarrow.parquet.ParquetFile.iter_batches": parquet({"id": [1]}),
    "gzip.GzipFile.read": gzip.compress(b"id\n1\n"),
    "zipfile.ZipFile.open": xlsx([["id"], [1]]),
}
TROUBLES = [
    MemoryError(),
    pa.ArrowMemoryError("malloc of size 400000000 failed"),
    OSError("ZSTD decompression failed: Allocation error : not enough memory"),
    zlib.error("Error -4 while decompressing data"),
    pa.ArrowException("Unknown error: Failed to launch worker thread: Resource temporarily unavailable"),
    pa.ArrowCancelled("Operation cancelled"),
    TimeoutError(),
]


@pytest.mark.parametrize("call", READERS)
def test_no_reader_blames_the_file(call, monkeypatch):
    for trouble in TROUBLES:

        def fail(*args, trouble=trouble, **options):
            raise trouble

        monkeypatch.setattr(call, fail)
        with pytest.raises(GateError, match="was not judged"):
            read(READERS[call], COLUMNS)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_corrupt_length_is_not_taken_for_a_lack_of_memory(pack):
    content = arrow({"id": range(77)}, stream=True)
    damaged = content.replace(struct.pack("<q", 77 * 8), struct.pack("<q", 1 << 50))
    assert "corrupt" in read(pack(damaged), COLUMNS).broken
