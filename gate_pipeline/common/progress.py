"""Long work says how far it is. Nothing shows unless a front end is listening."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def task(label: str, total: int | None = None) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done."""
    show = display.get()
    if show is None:
        yield lambda _: None
    else:
        with show(label, total) as advance:
            yield advance
