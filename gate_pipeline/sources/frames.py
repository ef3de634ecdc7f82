"""A frame that a user hands over, as a file to land."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import UsageError
from gate_pipeline.intake.delivery import Input


def is_frame(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__")


def write_frame(contract: Contract, frame: Any, folder: Path) -> Input:
    path = folder / "frame.arrow"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        reader = pa.RecordBatchReader.from_stream(frame)
        # Filtering a pandas frame leaves it an unnamed index, which is not a column that anyone sent.
        sent = [
            index for index, name in enumerate(reader.schema.names) if not re.fullmatch(r"__index_level_\d+__", name)
        ]
        schema = pa.schema([reader.schema.field(index) for index in sent])
        with pa.ipc.new_stream(str(path), schema) as writer:
            for batch in reader:
                writer.write_batch(batch.select(sent))
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        column = re.search(r"for column (.*) with type", str(error))
        what = f"Column {column[1]} of this frame" if column else "This frame"
        raise UsageError(f"{what} cannot be converted to Arrow. Give each column a single type.") from None
    return Input(path.name, path)
