"""The members of JSON objects, as columns."""

import numpy as np
import pyarrow as pa

from gate_pipeline.intake.arrays import Ints, from_numpy, to_ints
from gate_pipeline.intake.names import NameMatcher


class JsonMembers:
    """JSON members grouped into columns, one for all the spellings of a declared name."""

    def __init__(self, keys: pa.Array, values: pa.Array, counts: Ints, names: NameMatcher) -> None:
        #: The slot of each column, by name. `column` takes a slot.
        self.declared: dict[str, int] = {}
        self.undeclared: dict[str, int] = {}
        slots = []
        for key in keys.dictionary.to_pylist():
            next_slot = len(self.declared) + len(self.undeclared)
            if (name := names.declared(key)) is None:
                slots.append(self.undeclared.setdefault(key, next_slot))
            else:
                slots.append(self.declared.setdefault(name, next_slot))
        width = len(self.declared) + len(self.undeclared)
        slot = np.array(slots, np.uint16 if width < 2**16 else np.int64)[to_ints(keys.indices)]
        self._values = values
        self._order = np.argsort(slot, kind="stable")
        self._rows = np.repeat(np.arange(len(counts)), counts)[self._order]
        self._bounds = np.concatenate([[0], np.cumsum(np.bincount(slot, minlength=width))])
        repeats = np.flatnonzero(self._rows[1:] == self._rows[:-1]) + 1
        #: The objects that give one column twice.
        self.repeated = np.zeros(len(counts), np.bool_)
        self.repeated[self._rows[repeats[~np.isin(repeats, self._bounds)]]] = True

    def column(self, slot: int | None) -> pa.Array:
        """The JSON text of one member in each object, or null."""
        size = len(self.repeated)
        if slot is None:
            return pa.nulls(size, pa.string())
        span = slice(self._bounds[slot], self._bounds[slot + 1])
        sources = np.full(size, -1)
        sources[self._rows[span]] = self._order[span]
        return self._values.take(from_numpy(sources, sources >= 0))
