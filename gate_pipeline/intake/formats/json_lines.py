"""JSON Lines: one object on each line. A broken line hides nothing after it."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow.compute as pc

from gate_pipeline.intake.arrays import byte_lengths, filter_by, split_at
from gate_pipeline.intake.batches import TypedBatch
from gate_pipeline.intake.charsets import Undecodable, text_blocks
from gate_pipeline.intake.flaws import Unreadable, max_row_bytes, over_limit
from gate_pipeline.intake.formats import json_records
from gate_pipeline.intake.jsontext import BLANKS
from gate_pipeline.intake.lines import line_ends
from gate_pipeline.intake.streams import ByteSource
from gate_pipeline.intake.table import TableReader


def read(source: ByteSource, table: TableReader) -> Iterator[TypedBatch]:
    pending = b""
    line = 1
    with closing(text_blocks(source, table)) as blocks:
        while True:
            try:
                more = next(blocks, b"")
            except Undecodable as error:
                raise Unreadable(error.message, line + len(line_ends(pending))) from None
            block = pending + (more or b"\n")
            # A CR at the end may be half of a CRLF.
            bounds = np.concatenate([[0], line_ends(block.removesuffix(b"\r"))])
            # Files joined end to end keep their byte-order marks.
            texts = pc.utf8_trim(split_at(block, bounds), BLANKS + "\ufeff\x1a")
            filled = byte_lengths(texts) > 0
            yield from json_records.batches(filter_by(texts, filled), line + np.flatnonzero(filled), table)
            pending = block[bounds[-1] :]
            line += len(texts)
            if len(pending) > max_row_bytes(table.limits):
                raise over_limit("A line has more bytes", table.limits, "field_bytes", line)
            if not more:
                return
