"""As much of one dataset's search for work as fits into a tick, however slowly its source answers."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from time import monotonic

from gate_pipeline.common.parallel import start_daemon
from gate_pipeline.contract.partitions import sorted_keys
from gate_pipeline.errors import GateError, explain_os_error, translate_os_errors
from gate_pipeline.operations.pending import PendingRun
from gate_pipeline.sources.source import Lead

# How long after the deadline a step may end. One that takes longer waits for a server or a mount that is down.
_GRACE_SECONDS = 10
_NO_ANSWER = "its source or the ledger has not answered in time."

# By name, so that a mount that hangs holds one thread, and not one for each tick.
_searches: dict[str, Future[None]] = {}


@dataclass
class SearchResult:
    #: Where the next search goes on, unless this one came to the end.
    position: str
    is_complete: bool = False
    runs: dict[str, PendingRun] = field(default_factory=dict)
    problem: str | None = None

    @property
    def pending(self) -> list[PendingRun]:
        return [self.runs[key] for key in sorted_keys(self.runs)]


def search_until(
    name: str, search: Callable[[str], Iterator[Lead[PendingRun]]], after: str, deadline: float
) -> SearchResult:
    """Search from `after` until the deadline. It takes at least one step, so that every tick gains ground."""
    if name in _searches and not _searches[name].done():
        return SearchResult(after, problem=_NO_ANSWER)
    found = SearchResult(after)
    ended = _searches[name] = start_daemon(lambda: _follow(search(after), found, deadline), "gate-search")
    if not wait([ended], max(deadline - monotonic(), 0) + _GRACE_SECONDS).done:
        # The position is copied before the runs, so none that lies before it is lost.
        so_far = replace(found, is_complete=False, problem=_NO_ANSWER)
        return replace(so_far, runs=dict(found.runs))
    ended.result()
    return found


def _follow(steps: Iterator[Lead[PendingRun]], found: SearchResult, deadline: float) -> None:
    began = found.position
    try:
        with translate_os_errors():
            for position, run, error in steps:
                if run:
                    found.runs[run.partition] = run
                if error:
                    found.problem = str(explain_os_error(error) if isinstance(error, OSError) else error)
                found.position = position
                if monotonic() > deadline and position != began:
                    return
        found.is_complete = True
    except GateError as error:
        found.problem = str(error)
