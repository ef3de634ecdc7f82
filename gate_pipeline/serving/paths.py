"""Where a released file lies under serving/."""

from gate_pipeline.contract.model import PARTITION_KEY
from gate_pipeline.records.events import Pointer


def served_path(pointer: Pointer, number: int) -> str:
    """A path within the table. It is unique to the release: no commit may add and remove one path."""
    # Trino cannot read a path with a colon in it, and + does not survive every reader's URL decoding.
    key = pointer.partition.replace(":", "h").replace("+", "p")
    folder = f"{PARTITION_KEY}={key}/" if key else ""
    return f"{folder}release-{pointer.release:06}-part-{number:05}.parquet"


#: The partition key again, from the file's path, so that a filter on it skips whole files.
KEY_FROM_PATH = f"replace(replace(regexp_extract(filename, '{PARTITION_KEY}=([^/]*)/[^/]*$', 1), 'h', ':'), 'p', '+')"
