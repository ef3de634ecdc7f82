"""Text to binary and fixed: base64, or hexadecimal when the column's format says so."""

import binascii

import numpy as np
import pyarrow as pa

from gate_pipeline.contract.columns import Shape
from gate_pipeline.intake import arrays
from gate_pipeline.intake.arrays import byte_lengths, not_null
from gate_pipeline.intake.values.conversion import Converted, Style, refuse_where

_DIGIT = "[A-Za-z0-9+/]"
_BASE64 = f"(?:{_DIGIT}{{4}})*(?:{_DIGIT}{{2}}==|{_DIGIT}{{3}}=)?"


def try_cast(text: pa.Array, shape: Shape, style: Style) -> None:
    """Never succeeds: Arrow has no kernel that decodes base64 or hexadecimal."""


def parse(text: pa.Array, shape: Shape, style: Style) -> Converted:
    hexadecimal = shape.format == "hex"
    given = not_null(text)
    if not hexadecimal and arrays.matches(text, _BASE64)[given].all():
        decoded = _decode_together(text.drop_null())
        return check_size(arrays.scatter(len(text), pa.binary(), [(np.flatnonzero(given), decoded)]), shape)
    values = pa.array([_decode(value, hexadecimal) for value in text.to_pylist()], pa.binary())
    reason = "is not hexadecimal" if hexadecimal else "is not base64; set format: hex if it is hexadecimal"
    return refuse_where(values, ~not_null(values), reason).map(lambda good: check_size(good, shape))


def check_size(values: pa.Array, shape: Shape) -> Converted:
    if shape.kind != "fixed":
        return Converted(values)
    (size,) = shape.sizes
    return refuse_where(values, not_null(values) & (byte_lengths(values) != size), f"is not {size} bytes long")


def _decode_together(text: pa.Array) -> pa.Array:
    """Decode valid base64 in one call. Its padding is read as zeros, which are then cut off."""
    data, bounds = arrays.text_buffers(text)
    decoded = binascii.a2b_base64(data.tobytes().replace(b"=", b"A"))
    padding = np.diff(np.searchsorted(np.flatnonzero(data == ord("=")), bounds))
    bounds = bounds // 4 * 3
    return arrays.substrings(decoded, bounds[:-1], bounds[1:] - padding).view(pa.binary())


def _decode(text: str, hexadecimal: bool) -> bytes | None:
    try:
        # PostgreSQL writes bytes as \x and hexadecimal, which base64 can never be.
        if hexadecimal or text.startswith("\\x"):
            return bytes.fromhex(text.removeprefix("\\x").removeprefix("0x"))
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        return None
