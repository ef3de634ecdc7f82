"""Hash or copy many files, on a contract's workers wherever they can reach them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gate_pipeline.common.progress import Advance
from gate_pipeline.contract.model import Contract
from gate_pipeline.engines.workers import for_each_file
from gate_pipeline.files.locations import Location, is_reachable_from
from gate_pipeline.store.store import Store

A = TypeVar("A")
R = TypeVar("R")


def run_file_jobs(
    store: Store, contract: Contract, work: Callable[[A], R], files: Sequence[A], read: Sequence[Location] = ()
) -> list[R]:
    """Run `work` on each file: on this host if `read`, its other inputs, has a file that only this host can read."""
    if not files or not all(is_reachable_from(file, store.root) for file in read):
        return [work(file) for file in files]
    return for_each_file(contract, work, files)


class PortableProgress:
    """Progress that may be sent along with the work. On another host it shows nothing."""

    def __init__(self, advance: Advance | None = None) -> None:
        self._advance = advance

    def __call__(self, amount: int) -> None:
        if self._advance:
            self._advance(amount)

    def __reduce__(self) -> tuple[Any, ...]:
        return PortableProgress, ()
