"""Errors for a column of a frame or a query result that cannot be landed. They quote no value."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.errors import UsageError


class Unlandable(Exception):
    """Why a column cannot be landed, as the end of a sentence, and what to do."""


def column_error(name: str, whole: str, reason: str) -> UsageError:
    return UsageError(f"Column {mask_personal(name)!r} of {whole} {reason}.")


@contextmanager
def translate_column_errors(name: str, whole: str) -> Iterator[None]:
    """Turn a failure to convert one column into a UsageError. The libraries' own messages quote values."""
    try:
        yield
    except (MemoryError, OSError):
        raise
    except Unlandable as error:
        raise column_error(name, whole, str(error)) from None
    except UnicodeError:
        reason = "has text with half of a surrogate pair, which is no character. Decode it with the right encoding"
        raise column_error(name, whole, reason) from None
    except RecursionError:
        raise column_error(name, whole, "is nested too deeply, or holds itself. Flatten it") from None
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        reason = (
            "has a type, a value or a depth of nesting that cannot be stored. Convert it to a plain type or to text"
        )
        raise column_error(name, whole, reason) from None
