import os
import random
import resource
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gate_pipeline.builder import parquet_spool
from gate_pipeline.builder.split import split_delivery
from gate_pipeline.contract.partitions import partitioning_of
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.records.manifest import WriterSettings
from tests.support.rule_cases import HEAD

HOURLY = """
    partition: {grain: hourly, start: 2024-01-01, column: at}
    schema: [{name: at, type: timestamp}, {name: n, type: integer}]
"""
START = datetime(2024, 1, 1, tzinfo=UTC)


@contextmanager
def few_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(int(path.name) for path in Path("/dev/fd").iterdir())
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 30, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_shuffled_history_is_split_into_whole_row_groups_with_few_open_files(project, monkeypatch):
    project.contract(HEAD, HOURLY)
    contract = project.gate.contract("payments")
    hours = [*range(-1, 120)] * 20 + [None]
    random.Random(1).shuffle(hours)
    table = pa.table({"at": [h if h is None else START + timedelta(hours=h) for h in hours], "n": range(len(hours))})
    with pa.ipc.new_stream(os.fspath(path := project.root / "all.arrow"), table.schema) as writer:
        writer.write_table(table, max_chunksize=200)
    delivery, spans = (
        Delivery([Input("all.arrow", path)]),
        partitioning_of(contract).between(None, "2024-01-05", project.now),
    )
    monkeypatch.setattr("gate_pipeline.intake.table.BATCH_ROWS", 200)

    with few_descriptors(), monkeypatch.context() as tight:
        tight.setattr(parquet_spool, "MEMORY_BYTES", 500_000)
        split = split_delivery(contract, delivery, spans, lambda span: project.root / "split" / span.key)

    assert {why: count for why, (count, _) in split.unplaced.items()} == {
        "at is before 2024-01-01-00:00": 20,
        "at is empty or not a timestamp": 1,
    }
    for hour, span in enumerate(spans):
        [name] = split.manifests[span.key].data_files
        with pq.ParquetFile(project.root / "split" / span.key / name) as file:
            assert file.num_row_groups == 1
            assert file.read()["n"].to_pylist() == [n for n, each in enumerate(hours) if each == hour]
    # A replay builds one partition alone, and spills nothing.
    split_delivery(contract, delivery, [spans[7]], lambda _: project.root / "alone", always=True)
    assert contents(project.root / "alone") == contents(project.root / "split" / spans[7].key)


def test_waiting_rows_stay_within_the_memory_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_spool, "MEMORY_BYTES", 1 << 20)
    monkeypatch.setattr(parquet_spool, "EARLY_WRITERS", 2)
    with ExitStack() as stack:
        spool, schema, before = (
            parquet_spool.Spool(stack, WriterSettings()),
            pa.schema({"n": pa.int64()}),
            pa.total_allocated_bytes(),
        )
        files = [parquet_spool.SpooledParquet(tmp_path / f"{at}.parquet", schema, spool) for at in range(20)]
        for step in range(10):
            for file in files:
                file.write(pa.record_batch({"n": pa.repeat(step, 10_000)}))
            assert pa.total_allocated_bytes() - before < 4 << 20
        for file in files:
            file.close()
    assert (tmp_path / "0.parquet").read_bytes() == (tmp_path / "19.parquet").read_bytes()
    with pq.ParquetFile(tmp_path / "0.parquet") as file:
        assert [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)] == [70_000, 30_000]
        assert file.read()["n"].to_pylist() == [step for step in range(10) for _ in range(10_000)]
