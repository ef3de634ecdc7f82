"""Walking a graph that may have cycles."""

from collections.abc import Callable, Iterable


def reachable(starts: Iterable[str], successors: Callable[[str], Iterable[str]]) -> set[str]:
    """The starts, and all that they lead to in any number of steps."""
    reached: set[str] = set()
    pending = set(starts)
    while pending:
        reached.add(name := pending.pop())
        pending |= set(successors(name)) - reached
    return reached
