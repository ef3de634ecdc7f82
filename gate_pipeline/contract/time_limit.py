"""The time limit on binding a contract's SQL. DuckDB evaluates constants while it binds, so that can take for ever."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic, process_time
from typing import TypeVar

from gate_pipeline import settings
from gate_pipeline.common.parallel import start_daemon

T = TypeVar("T")

#: What each statement may take without being charged, so that a contract may have any number of ordinary rules.
_FREE_SECONDS = 0.1
_THREAD_NAME = "gate-bind"
_seconds_left: ContextVar[float | None] = ContextVar("seconds_left", default=None)
#: By statement, the time that was not enough for it. A process loads a contract often, and need wait only once.
_too_slow: dict[str, float] = {}


class OutOfTime(Exception):
    """Binding took too long. It is no `SqlError`, since it must never be stored as a rule that cannot run."""

    def __init__(self) -> None:
        limit = settings.MAX_CONTRACT_SECONDS
        super().__init__(
            f"Checking this contract's SQL took over {limit.read()} s before any data was read. "
            f"Simplify what it computes from constants, or raise {limit.name}."
        )


@contextmanager
def time_limit() -> Iterator[None]:
    """Give the statements that are bound inside the block one limit to share."""
    token = _seconds_left.set(settings.MAX_CONTRACT_SECONDS.read())
    try:
        yield
    finally:
        _seconds_left.reset(token)


def run_within_limit(statement: str, execute: Callable[[str], T], abandon: Callable[[], None]) -> T:
    """Execute a statement in the time that is left, if there is a limit. `abandon` is called if it is still running."""
    left = _seconds_left.get()
    if left is None:
        return execute(statement)
    if left <= _too_slow.get(statement, -1):
        raise OutOfTime
    started, cpu_started = monotonic(), process_time()
    charged = 0.0
    # Not every DuckDB function heeds an interrupt, so the thread must be one that can be left behind.
    result = start_daemon(lambda: execute(statement), _THREAD_NAME)
    try:
        while not result.done():
            if charged > left:
                _too_slow[statement] = left
                raise OutOfTime
            wait([result], _FREE_SECONDS)
            # Time in which the machine ran something else is not the statement's.
            charged = min(monotonic() - started, process_time() - cpu_started) - _FREE_SECONDS
    finally:
        if not result.done():
            abandon()
    _seconds_left.set(max(left - max(charged, 0), 0))
    return result.result()


def has_abandoned_statement() -> bool:
    """Whether a statement that ran out of time is still running."""
    return bool(_too_slow) and any(thread.name == _THREAD_NAME for thread in threading.enumerate())
