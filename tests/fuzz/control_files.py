"""Control files, which must be refused with a reason or be stored as Parquet."""

import io
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

from gate_pipeline.intake.control_file import ControlError, read_control
from tests.fuzz.json_files import WORDS
from tests.fuzz.mutations import mutate_text


def seeds():
    return [b'{"rows": 2, "sum": "1.50", "by": {"a": [1e3, 0.5]}}', b'[{"v": 1}, {"w": true}]\n{"v": 2}', b"v;w\n1;x\n"]


def mutate(data, chance, mutate_bytes):
    return mutate_text(data, chance, mutate_bytes, WORDS)


def check(data):
    with tempfile.NamedTemporaryFile() as file, suppress(ControlError):
        file.write(data)
        file.flush()
        table = read_control(Path(file.name))
        stored = io.BytesIO()
        pq.write_table(table, stored)
        assert len(pq.ParquetFile(stored).read()) == len(table)
        return True
    return False
