"""Telling a trouble of the moment, such as a lack of memory, from a fault in the data."""

import errno
import re

# Arrow, DuckDB, expat and the decompressors report these as their ordinary errors, with only the text to go by.
_NO_RESOURCES = re.compile(
    r"out of memory|not enough memory|insufficient memory|(cannot|can't|unable to|failed to) allocate|bad_alloc"
    r"|allocation.{0,10}(error|failed)|Error -4 while|(launch worker|start new) thread"
    r"|Resource temporarily unavailable|No space left on device|Too many open files",
    re.IGNORECASE,
)


def transient_cause(error: BaseException | None) -> BaseException | None:
    """The error, or the one behind it, that says nothing of the data and may not happen another time."""
    while error is not None:
        if isinstance(error, MemoryError | TimeoutError | InterruptedError | ImportError | KeyboardInterrupt):
            return error
        # Libraries raise OSError for bad content too, with no errno, or by seeking to a corrupt offset.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            return error
        if type(error).__name__ == "ArrowCancelled":
            return error
        if not type(error).__module__.startswith("gate_pipeline") and _NO_RESOURCES.search(str(error)):
            return error
        error = error.__cause__
    return None
