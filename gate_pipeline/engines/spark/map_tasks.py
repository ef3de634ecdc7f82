"""A Python function on each of many items, one Spark task for each."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from gate_pipeline.engines.duckdb import EngineError
from gate_pipeline.engines.spark import sessions
from gate_pipeline.engines.spark.tasks import require_versions
from gate_pipeline.engines.spark.timeouts import limited
from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.records.evidence import versions

A = TypeVar("A")
R = TypeVar("R")


def mapped(work: Callable[[A], R], items: Sequence[A]) -> list[R]:
    """The results in order. What `work` raises is raised here; Spark may run it more than once for an item."""
    if not items:
        return []
    session = sessions.session()
    # Each item is pickled by itself, so that a task unpickles only its own.
    task = partial(_outcomes, pickle.dumps(work), [pickle.dumps(each) for each in items], versions())
    try:
        with limited(session, None):
            numbers = session.range(0, len(items), 1, len(items))
            found = numbers.mapInArrow(task, "at long, outcome binary").toArrow().sort_by("at")
    except EngineError as error:
        raise Unavailable(f"Spark could not work on the files. {error}") from None
    outcomes = [pickle.loads(each) for each in found["outcome"].to_pylist()]
    for _, raised in outcomes:
        if raised:
            raise raised
    return [result for result, _ in outcomes]


def _outcomes(
    work: bytes, items: Sequence[bytes], drivers: Mapping[str, str], tasks: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    require_versions(drivers)
    for batch in tasks:
        for at in batch.column(0).to_pylist():
            outcome: tuple[Any, Exception | None]
            try:
                outcome = pickle.loads(work)(pickle.loads(items[at])), None
            except (GateError, OSError) as error:  # The caller knows what these mean. Spark retries any other.
                outcome = None, error
            yield pa.record_batch({"at": [at], "outcome": [pickle.dumps(outcome)]})
