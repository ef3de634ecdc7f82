"""Long work says how far it is. Nothing shows unless a front end is listening."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """A context that gives a function to call with each amount of work done."""
    show = display.get()
    return show(label, total) if show else nullcontext(lambda _: None)
