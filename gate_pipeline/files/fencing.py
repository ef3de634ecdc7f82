"""A lock that a server holds for us can be lost unnoticed. So whatever changes a stored file asks first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], None] | None] = ContextVar("fence", default=None)


@contextmanager
def fenced(check: Callable[[], None]) -> Iterator[None]:
    """`check` raises if a lock that the work rests on is no longer held."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def require_locks() -> None:
    if check := _check.get():
        check()
