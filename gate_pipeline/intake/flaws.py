"""Recording what is wrong with a file, and telling bad content from a failing disk.

A flaw's advice is for whoever sent the file. What the contract's owner could do instead follows it as
"(or, in the contract, ...)", which the supplier's report leaves out.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from gate_pipeline.contract.source import Limits
from gate_pipeline.intake.batches import Flaw

MAX_FLAWS = 100


class Unreadable(Exception):
    """Reading cannot go on. It becomes the last entry of `Findings.broken`."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.line = line


def add_flaw(flaws: list[Flaw], message: str, line: int | None = None) -> None:
    """Add a flaw, up to a number that keeps a wholly broken file from filling memory."""
    if len(flaws) < MAX_FLAWS:
        flaws.append(Flaw(message, None if line is None else int(line)))
    elif len(flaws) == MAX_FLAWS:
        flaws.append(Flaw(f"There are more flaws than the {MAX_FLAWS} listed."))


def over_limit(what: str, limits: Limits, setting: str, line: int | None = None) -> Unreadable:
    allowed = getattr(limits, setting)
    advice = "Check that it is the right file (or, in the contract, raise that limit)."
    return Unreadable(f"{what} than source.limits.{setting} ({allowed:,}) allows. {advice}", line)


def too_large_unpacked(limits: Limits) -> Unreadable:
    return over_limit("The file unpacks to more bytes", limits, "unpacked_bytes")


def max_row_bytes(limits: Limits) -> int:
    """The size of the longest row that is buffered while looking for its end."""
    return 4 * max(limits.field_bytes, 1 << 20)


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turn a library's complaint about content into `Unreadable`.

    Corrupt input raises almost any exception, and its text may quote a cell, so only the fact is kept.
    """
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:
        # Libraries raise OSError for bad content too, with no errno, or by seeking to a corrupt offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise Unreadable(f"The {what} is cut short or corrupt. Ask for it to be sent again.") from error
