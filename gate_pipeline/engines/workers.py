"""Where the work on a delivery's single files is done: in this process, or on Spark's executors."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gate_pipeline.contract.model import Contract

A = TypeVar("A")
R = TypeVar("R")


def for_each_file(contract: Contract, work: Callable[[A], R], files: Sequence[A]) -> list[R]:
    """The results in order. It may run on other hosts, so `work`, `files` and the results must all pickle.

    There it may also run twice for one file, so doing it again must do no harm.
    """
    if contract.engine == "spark":
        from gate_pipeline.engines.spark.map_tasks import mapped

        return mapped(work, files)
    return [work(file) for file in files]
