"""Wall-clock times to instants and back, in microseconds.

Arrow's own conversion ignores summer time after 2037, so the offsets come from `zoneinfo`.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from gate_pipeline.intake.arrays import Ints, Mask
from gate_pipeline.intake.values.conversion import Refusals

SECOND = 1_000_000
DAY = 86_400 * SECOND
#: The years 1 to 9999, which is what Python and most readers hold.
EARLIEST, LATEST = -719_162 * DAY, 2_932_897 * DAY - 1
OUT_OF_RANGE = "is outside the years 1 to 9999"
_EPOCH = datetime(1970, 1, 1)


def to_instants(wall: Ints, zone: ZoneInfo, refusals: Refusals, local: Mask) -> Ints:
    """Convert the `local` values. A time that the clocks skipped or repeated is refused."""
    if zone.key == "UTC":
        return wall
    first = _offsets(wall, zone.utcoffset)
    second = _offsets(wall, lambda moment: zone.utcoffset(moment.replace(fold=1)))
    refusals.add(local & (first < second), f"does not exist in {zone.key}: the clocks skipped it; send an offset")
    refusals.add(local & (first > second), f"happens twice in {zone.key}: the clocks went back; send an offset")
    return np.where(local, wall - first, wall)


def to_wall(instants: Ints, zone: ZoneInfo) -> Ints:
    return instants + _offsets(instants, lambda moment: moment.replace(tzinfo=UTC).astimezone(zone).utcoffset())


def _offsets(moments: Ints, offset_at: Callable[[datetime], timedelta | None]) -> Ints:
    """The UTC offset at each moment: looked up once a day, and more finely only where it changes."""

    def look_up(points: Ints) -> Ints:
        clipped = np.clip(points, EARLIEST + 2 * DAY, LATEST - 2 * DAY).tolist()
        deltas = (offset_at(_EPOCH + timedelta(microseconds=point)) or timedelta() for point in clipped)
        return np.fromiter((offset // timedelta(microseconds=1) for offset in deltas), np.int64, len(clipped))

    offsets = np.zeros(len(moments), np.int64)
    pending = np.arange(len(moments))
    for span in (DAY, 900 * SECOND, SECOND):
        starts, span_index = np.unique(moments[pending] // span * span, return_inverse=True)
        at_start = look_up(starts)
        offsets[pending] = at_start[span_index]
        pending = pending[(at_start != look_up(starts + span - 1))[span_index]]
    return offsets
