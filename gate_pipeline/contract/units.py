"""A unit is what is landed, audited and pointed at as one: a partition, or in modes append and merge a delivery.

The ledger files both under `partition`. No partition's key can begin as a delivery's does.
"""

from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.files.digests import digest

DELIVERY_PREFIX = "delivery:"


def delivery_unit(name: str) -> str:
    return DELIVERY_PREFIX + name


def is_delivery(unit: str) -> bool:
    return unit.startswith(DELIVERY_PREFIX)


def delivery_of(unit: str) -> str | None:
    """The delivery's name, or None if the unit is a partition."""
    return unit.removeprefix(DELIVERY_PREFIX) if is_delivery(unit) else None


def shown_name(name: str) -> str:
    """A delivery's name as people see it. If part of it must be masked, a digest keeps it apart from the others."""
    masked = mask_personal(name)
    return name if masked == name else f"{masked}#{digest(name)[:8]}"


def unit_label(unit: str) -> str:
    """A partition's key, or a delivery's shown name."""
    name = delivery_of(unit)
    return unit if name is None else shown_name(name)


def delivery_label(unit: str) -> str | None:
    """The delivery's shown name, or None if the unit is a partition."""
    return unit_label(unit) if is_delivery(unit) else None


def partition_of(unit: str, given: str | None = None) -> str | None:
    """The partition that a report names: the unit itself, or the one that a delivery was `given` for."""
    return given if is_delivery(unit) else unit or None
