"""How much of the machine the gate may use."""

import re

from gate_pipeline import settings
from gate_pipeline.errors import UsageError


def threads() -> int:
    return settings.THREADS.read()


def memory_bytes() -> int | None:
    """What the rule engine may hold before it spills to disk; None leaves it to the engine."""
    text = settings.MEMORY_LIMIT.read().strip()
    if not text:
        return None
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])i?B?", text, re.IGNORECASE)
    limit = int(float(size[1]) * 1024 ** (2 + "MGT".index(size[2].upper()))) if size else 0
    if limit < 128 << 20:
        raise UsageError(f"GATE_MEMORY_LIMIT must be a size of at least 128MB, like 2GB, not '{text}'.")
    return min(limit, 1 << 50)


def arrow_may_use_threads() -> bool:
    """Arrow has one pool for the whole process, which is not ours to shrink."""
    import pyarrow as pa

    return bool(1 < pa.cpu_count() <= threads())
