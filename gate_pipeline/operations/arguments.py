"""Check and parse the arguments that several operations share."""

from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo

from gate_pipeline.errors import UsageError


def require_text(name: str, text: str) -> str:
    """Strip an owner or a reason, and refuse an empty one."""
    if not text.strip():
        raise UsageError(f"The {name} is empty. It goes into the ledger, so give a real one.")
    return text.strip()


def parse_time(when: str | date | datetime, zone: tzinfo, day_end: Callable[[date], datetime]) -> datetime:
    """Parse a time into UTC. One without an offset is in `zone`, and a bare date means the end of that day."""
    try:
        if isinstance(when, str):
            when = date.fromisoformat(when) if len(when) <= 10 else datetime.fromisoformat(when)
        if not isinstance(when, datetime):
            return day_end(when)
        return (when if when.tzinfo else when.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(f"'{when}' is not a date or a time. Write it like 2026-10-08 or 2026-10-08T17:00.") from None
