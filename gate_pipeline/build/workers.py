"""Where the work on a delivery's single files is done."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from gate_pipeline.contract.model import Contract

A, R = TypeVar("A"), TypeVar("R")


def for_each_file(contract: Contract, work: Callable[[A], R], files: Sequence[A]) -> list[R]:
    """The results in order. It may run on other hosts, so `work`, `files` and the results must all pickle."""
    return [work(file) for file in files]
