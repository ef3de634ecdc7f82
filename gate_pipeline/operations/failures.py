"""Carrying on past an error, where a command works through many units or datasets, and raising all at its end."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from gate_pipeline.common.text import plural
from gate_pipeline.contract.units import unit_label
from gate_pipeline.errors import GateError, SourceUnavailable, UsageError, translate_os_errors

T = TypeVar("T")

_MAX_LINES = 10


def for_each_dataset(names: Iterable[str], work: Callable[[str], T], what: str) -> list[T]:
    """Do the work for each. One damaged dataset must not hold up the others."""
    results, failures = [], []
    for name in names:
        try:
            with translate_os_errors():
                results.append(work(name))
        except GateError as error:
            failures.append(f"{what} of {name} stopped: {error}")
    if failures:
        raise GateError("\n".join(failures))
    return results


class UnitErrors:
    """The errors of a run of several partitions or deliveries."""

    def __init__(self, units: Iterable[str], noun: str) -> None:
        self._units, self._noun = list(units), noun
        self.by_label: dict[str, GateError] = {}

    def add(self, unit: str, error: GateError) -> bool:
        """Note the error, and return whether to carry on. After an outage at the source, no other unit is tried."""
        self.by_label[unit_label(unit)] = error
        if not isinstance(error, SourceUnavailable):
            return True
        untried = self._units[self._units.index(unit) + 1 :]
        self.by_label |= dict.fromkeys(map(unit_label, untried), GateError("not tried"))
        return False

    def raise_if_any(self) -> None:
        if errors := self.by_label:
            kind = UsageError if all(isinstance(error, UsageError) for error in errors.values()) else GateError
            lines = [f"{label}: {error}" for label, error in errors.items()]
            raise kind(listing(f"{plural(len(errors), self._noun)} could not be run:", lines))


def listing(heading: str, lines: Sequence[str]) -> str:
    """A message of a heading and the first of its lines."""
    more = [f"… and {len(lines) - _MAX_LINES:,} more"] if len(lines) > _MAX_LINES else []
    return "\n  ".join([heading, *lines[:_MAX_LINES], *more])
