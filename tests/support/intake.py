"""Reading bytes under a small contract, and collecting everything that comes out."""

import io
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.contract.model import Contract
from gate_pipeline.intake.batches import Findings
from gate_pipeline.intake.reader import read_file


@dataclass
class Result:
    name: str
    findings: Findings
    rows: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    #: (line, column, text, reason)
    mistyped: list = field(default_factory=list)
    batches: list = field(default_factory=list)

    @property
    def clean_rows(self):
        assert (self.findings.broken, self.findings.suspicious, self.mistyped) == ([], [], [])
        return self.rows

    @property
    def broken(self):
        return " ".join(flaw.message for flaw in self.findings.broken)


def contract_of(columns, timezone="UTC", **source):
    """`columns` maps each name to its type, or to its settings."""
    schema = [
        {"name": name, **({"type": shape} if isinstance(shape, str) else shape)} for name, shape in columns.items()
    ]
    return Contract.model_validate(
        {"name": "t", "owner": {"team": "t"}, "schema": schema, "timezone": timezone, "source": source}
    )


def read_all(content, contract, name="data", advance=None):
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stored")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        for reading in read_file(path, name, contract, advance):
            result = Result(reading.name, reading.findings)
            for batch in reading.batches:
                _collect(batch, result, contract)
            results.append(result)
    return results


def read(content, columns, name="data", **settings):
    (result,) = read_all(content, contract_of(columns, **settings), name)
    return result


def _collect(batch, result, contract):
    assert batch.rows.schema == contract.arrow_schema
    batch.rows.validate(full=True)
    lines = batch.lines.to_pylist()
    assert len(lines) == len(batch.rows) == len(batch.originals())
    result.batches.append(batch)
    result.lines += lines
    result.rows += zip(*(column.to_pylist() for column in batch.rows.columns), strict=True)
    for column, failures in batch.mistyped.items():
        for line, failure, value in zip(lines, failures.to_pylist(), batch.rows[column], strict=True):
            if failure:
                assert not value.is_valid
                result.mistyped.append((line, column, failure["text"], failure["reason"]))
    result.mistyped.sort()


def parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


def arrow(columns, stream=False):
    table, sink = pa.table(columns), io.BytesIO()
    with (pa.ipc.new_stream if stream else pa.ipc.new_file)(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def xlsx(rows, formats=None, **more_sheets):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    for title, others in more_sheets.items():
        sheet = book.create_sheet(title)
        for row in others:
            sheet.append(row)
    book.save(sink)
    return sink.getvalue()


def zipped(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
