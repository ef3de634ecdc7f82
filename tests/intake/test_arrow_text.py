import pyarrow as pa
import pytest

from gate_pipeline.intake.values.arrow_text import as_text


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("counts", [[], [None, -62_135_596_800, -1, 0, None, 253_402_300_799], [0, 2**62], [-(2**62)]])
def test_an_instant_is_written_as_arrow_writes_it_in_utc(unit, counts):
    times = pa.array([7, *counts], pa.int64()).view(pa.timestamp(unit, "Asia/Tokyo"))[1:]
    assert as_text(times).equals(times.view(pa.timestamp(unit, "UTC")).cast(pa.string()))
