"""Where the work on a delivery's single files is done: in this process, or on Spark's executors."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gate_pipeline.contract.model import Contract

A = TypeVar("A")
R = TypeVar("R")


def for_each_file(contract: Contract, work: Callable[[A], R], files: Sequence[A]) -> list[R]:
    """Run `work` on each file, and return the results in order.

    On Spark, `work`, `files` and the results must all pickle, and running `work` twice on a file must do no harm.
    """
    if contract.engine == "spark":
        from gate_pipeline.engines.spark.map_tasks import map_on_executors

        return map_on_executors(work, files)
    return [work(file) for file in files]
