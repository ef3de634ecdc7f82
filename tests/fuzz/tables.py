"""What the targets that read files share. An input's first byte chooses the contract, and the rest is the file."""

import json
import math
from contextlib import ExitStack
from decimal import Decimal
from unittest.mock import patch

from gate_pipeline.intake import charsets
from gate_pipeline.intake.formats import delimited
from tests.support.intake import contract_of, read_all

TEXT = {name: {"type": "string", "coerce": True} for name in "abc"}
NUMBERS = {"a": "integer", "b": "number", "c": {"type": "decimal(9,2)", "coerce": True}}
ROUNDED = {
    "a": {"type": "timestamp", "format": "epoch_ms", "round": True},
    "b": {"type": "date", "format": "excel"},
    "c": {"type": "decimal(38,10)", "round": True},
}
TIMES = {"a": "date", "b": "timestamp", "c": "time"}
OTHERS = {"a": "boolean", "b": "uuid", "c": "binary"}
NESTED = {
    "a": {"type": "list", "items": {"type": "struct", "fields": [{"name": "x", "type": "integer"}]}},
    "b": {"type": "map", "keys": "string", "values": "number"},
    "c": "object",
}
TYPED = [contract_of(columns, "Europe/Oslo") for columns in (NUMBERS, ROUNDED, TIMES, OTHERS, NESTED)]
#: Set in the first byte, this has text read in blocks so small that rows and characters straddle them.
SMALL_BLOCKS = 0x80


def read_input(data, contracts):
    """The contract that the input chooses, and the tables that are read under it without a flaw that refuses them."""
    choice = data[0] if data else 0
    contract = contracts[choice % SMALL_BLOCKS % len(contracts)]
    with ExitStack() as stack:
        if choice & SMALL_BLOCKS:
            for module, size in ((charsets, "BLOCK_BYTES"), (charsets, "HEAD_BYTES"), (delimited, "HEAD_BYTES")):
                stack.enter_context(patch.object(module, size, 40))
        results = read_all(data[1:], contract)
    return contract, [each for each in results if not each.broken and "compression" not in each.findings.detected]


def assert_records(result, contract, records):
    """Each record that another parser found is a row with its values, or a row that says which of them failed."""
    assert len(result.rows) == len(records)
    failed = {column for _, column, _, _ in result.mistyped}
    for row, record in zip(result.rows, records, strict=True):
        for column, value in zip(contract.columns, row, strict=True):
            sent = record.get(column.name)
            is_rewritten = column.round or (isinstance(sent, str) and column.kind in ("time", "uuid", "object"))
            if column.name in record and not is_rewritten and not (value is None and column.name in failed):
                assert_same(value, sent)


def assert_same(ours, sent):
    """Compare a value with what was sent, where that takes no knowledge of how text is converted."""
    if ours is None:
        is_nan = isinstance(sent, float | Decimal) and math.isnan(sent)
        assert sent is None or is_nan or (isinstance(sent, str | bytes) and sent.strip() in ("", b"", "null", "NaN"))
    elif isinstance(sent, dict) and isinstance(ours, list | dict):
        for key, value in dict(ours).items():
            if key in sent:
                assert_same(value, sent[key])
        assert isinstance(ours, dict) or len(ours) == len(sent)
    elif isinstance(sent, list) and isinstance(ours, list) and not any(isinstance(item, tuple) for item in ours):
        for item, sent_item in zip(ours, sent, strict=True):
            assert_same(item, sent_item)
    elif isinstance(sent, list | dict) and isinstance(ours, str):
        assert len(json.loads(ours, parse_int=str)) == len(sent)
    elif isinstance(sent, int | float | Decimal) and isinstance(ours, int | float | Decimal):
        assert ours == sent or (float in (type(ours), type(sent)) and math.isclose(ours, sent, rel_tol=1e-7))
    else:
        assert sent is not None
        assert ours == sent or type(ours) is not type(sent)
