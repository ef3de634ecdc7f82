"""Text to binary and fixed: base64, or hexadecimal when the column's format says so."""

import base64

import pyarrow as pa

from gate_pipeline.contract.model import Shape
from gate_pipeline.intake.arrays import lengths, present
from gate_pipeline.intake.values.typed import Style, Typed, refused


def quick(text: pa.Array, shape: Shape, style: Style) -> None:
    """Arrow has no kernel that decodes either, so every value is read with care."""


def careful(text: pa.Array, shape: Shape, style: Style) -> Typed:
    hexadecimal = shape.format == "hex"
    values = pa.array([_decoded(value, hexadecimal) for value in text.to_pylist()], pa.binary())
    reason = "is not hexadecimal" if hexadecimal else "is not base64; set format: hex if it is hexadecimal"
    return refused(values, ~present(values), reason).map(lambda good: sized(good, shape))


def sized(values: pa.Array, shape: Shape) -> Typed:
    if shape.kind != "fixed":
        return Typed(values)
    (size,) = shape.sizes
    return refused(values, present(values) & (lengths(values) != size), f"is not {size} bytes long")


def _decoded(text: str, hexadecimal: bool) -> bytes | None:
    try:
        # PostgreSQL writes bytes as \x and hexadecimal, which base64 can never be.
        if hexadecimal or text.startswith("\\x"):
            return bytes.fromhex(text.removeprefix("\\x").removeprefix("0x"))
        return base64.b64decode(text, validate=True)
    except ValueError:
        return None
