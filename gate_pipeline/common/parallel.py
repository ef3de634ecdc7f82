"""Doing the next step's work on another core, with results and errors still in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from threading import Thread
from typing import Self, TypeVar

from gate_pipeline.common import resources

A = TypeVar("A")
R = TypeVar("R")

# Each item in flight is some megabytes, and the steps around these cannot feed more workers.
_MAX_WORKERS = 3


def map_in_threads(
    work: Callable[[A], R], items: Iterable[A], workers: int = _MAX_WORKERS, spare: int = 1
) -> Generator[R]:
    """Like `map`, working on the next few items meanwhile. One worker takes them strictly in order.

    `spare` is how many results may wait to be used, besides those that are being made.
    """
    if resources.threads() == 1:
        yield from map(work, items)
        return
    workers = min(workers, resources.threads() - 1)
    pool, pending = ThreadPoolExecutor(workers, "gate-ahead"), deque[Future[R]]()
    try:
        for future in _submit_all(pool, work, items):
            pending.append(future)
            if len(pending) > workers + spare:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submit_all(pool: ThreadPoolExecutor, work: Callable[[A], R], items: Iterable[A]) -> Iterator[Future[R]]:
    try:
        for item in items:
            yield _submit(pool, work, item)
    except Exception as error:
        # The error is raised in order, after the results of the items before it.
        failed = Future[R]()
        failed.set_exception(error)
        yield failed


def _submit(pool: ThreadPoolExecutor, work: Callable[[A], R], item: A) -> Future[R]:
    try:
        return pool.submit(work, item)
    except RuntimeError:  # Once the main thread has ended, pools take no more work.
        pool.shutdown()
        done = Future[R]()
        done.set_result(work(item))
        return done


def read_ahead(items: Iterator[A], spare: int = 1) -> Generator[A]:
    """The items, each made while those before it are being used."""
    for item in map_in_threads(lambda _: next(items, None), repeat(None), workers=1, spare=spare):
        if item is None:
            return
        yield item


def start_daemon(work: Callable[[], R], name: str = "gate-daemon") -> Future[R]:
    """Start work that may hang. A daemon thread, unlike a pool's, lets the process end meanwhile."""
    answer = Future[R]()

    def run() -> None:
        try:
            answer.set_result(work())
        except BaseException as error:
            answer.set_exception(error)

    Thread(target=run, name=name, daemon=True).start()
    return answer


class Worker:
    """Runs jobs on another core, one at a time and in order. A job's error is raised by the next call."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "gate-behind")
        self._last: Future[object] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._pool.shutdown()

    def start(self, work: Callable[[A], object], item: A) -> None:
        """Start a job, once the one before it is done."""
        self.wait()
        if resources.threads() == 1:
            work(item)
        else:
            self._last = _submit(self._pool, work, item)

    def wait(self) -> None:
        if self._last:
            self._last.result()
