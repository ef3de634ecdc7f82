"""Reconcile queries on Spark, with its own Parquet reader and its own functions."""

import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from gate_pipeline.contract.model import Contract
from gate_pipeline.engines import relations, servers
from gate_pipeline.engines.duckdb import EngineError
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.engines.spark import sessions
from gate_pipeline.engines.spark.engine import Spark
from gate_pipeline.engines.spark.timeouts import time_limit
from gate_pipeline.engines.transpiler import transpile
from gate_pipeline.errors import GateError
from gate_pipeline.files.locations import is_local
from gate_pipeline.records.manifest import Layout


def run(contract: Contract, candidate: Candidate, select: str) -> tuple[pa.Table, str]:
    """The query's result, and Spark's version."""
    try:
        session = sessions.session(contract.timezone)
    except GateError as error:
        raise EngineError(str(error), transient=True) from None
    view = servers.new_table_name()
    rows = candidate.slice
    wanted = relations.flat_layout(contract)
    text = transpile(select, "spark", f"SELECT * FROM {view}", contract.dataset)
    with time_limit(session, contract.timeout_seconds), ExitStack() as stack:
        if rows.files and is_local(candidate.folder):
            frame = _read(session, [Path(str(file)) for file in rows.files], rows.layout, wanted)
        else:  # Spark reads S3 only through a connector that the cluster may not have.
            engine = stack.enter_context(Spark(contract.timezone, contract.timeout_seconds, session))
            frame = engine.frame(relations.table([rows], wanted))
        frame.toDF(*(name for name, _ in wanted)).createTempView(view)
        try:
            result = session.sql(text)
            return result.toDF(*(f"c{i}" for i in range(len(result.columns)))).toArrow(), session.version
        finally:
            with suppress(Exception):
                session.catalog.dropTempView(view)


def _read(session: sessions.Session, files: list[Path], stored: Layout, wanted: Layout) -> Any:
    # Hadoop reads a path as a pattern. Listing each file keeps a folder's name from becoming a column.
    paths = ["file:" + re.sub(r"[\\\[\]{}*?]", r"\\\g<0>", str(file)) for file in files]
    aliases = relations.positional_names(stored)
    frame = session.read.parquet(*paths).toDF(*aliases.values())
    return frame.selectExpr(*(aliases.get(name, "NULL") for name, _ in wanted))
