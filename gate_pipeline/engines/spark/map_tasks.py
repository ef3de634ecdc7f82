"""A Python function on each of many items, one Spark task for each."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from gate_pipeline.engines.duckdb import EngineError
from gate_pipeline.engines.spark import sessions
from gate_pipeline.engines.spark.tasks import require_versions
from gate_pipeline.engines.spark.timeouts import time_limit
from gate_pipeline.errors import GateError, Unavailable
from gate_pipeline.records.evidence import versions

A = TypeVar("A")
R = TypeVar("R")


def map_on_executors(work: Callable[[A], R], items: Sequence[A]) -> list[R]:
    """Run `work` on each item, maybe more than once, and return the results in order. Its errors are raised here."""
    if not items:
        return []
    session = sessions.session()
    # Each item is pickled by itself, so that a task unpickles only its own.
    task = partial(_run_tasks, pickle.dumps(work), [pickle.dumps(item) for item in items], versions())
    try:
        with time_limit(session, None):
            numbers = session.range(0, len(items), 1, len(items))
            table = numbers.mapInArrow(task, "at long, outcome binary").toArrow().sort_by("at")
    except EngineError as error:
        raise Unavailable(f"Spark could not work on the files. {error.redacted_message()}") from None
    outcomes = [pickle.loads(outcome) for outcome in table["outcome"].to_pylist()]
    for _, failure in outcomes:
        if failure:
            raise failure
    return [result for result, _ in outcomes]


def _run_tasks(
    work: bytes, items: Sequence[bytes], driver_versions: Mapping[str, str], tasks: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    require_versions(driver_versions)
    for batch in tasks:
        for index in batch.column(0).to_pylist():
            outcome: tuple[Any, Exception | None]
            try:
                outcome = pickle.loads(work)(pickle.loads(items[index])), None
            except (GateError, OSError) as error:  # The caller knows what these mean. Spark retries any other.
                outcome = None, error
            yield pa.record_batch({"at": [index], "outcome": [pickle.dumps(outcome)]})
