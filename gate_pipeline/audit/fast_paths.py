"""Cheap proofs that a whole batch passes a rule. Where there is none, the rule's SQL decides."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gate_pipeline.common import resources
from gate_pipeline.common.parallel import read_ahead
from gate_pipeline.common.redaction import CARD, EMAIL, IBAN, PHONE
from gate_pipeline.contract import checks
from gate_pipeline.contract.model import Contract
from gate_pipeline.engines.relations import Candidate
from gate_pipeline.files.cache import local_copy
from gate_pipeline.intake.arrays import Bytes, Flags, contents, matches, strings

PERSONAL = "|".join(f"(?:{pattern})" for pattern in (EMAIL, CARD, IBAN, PHONE))
#: With fewer rows, a pass of their own over the ids costs more than it saves.
SKIM_FROM_ROWS = 200_000
# One character, a class of them, or either repeated a set number of times.
_PLACE = re.compile(r"(\\[dw.+*?()|$-]|\[(?!\^)[\w .+/:-]+\]|[\w ,:;/@#=-])(?:\{([1-9]\d?)\})?", re.ASCII)
# numpy is quick to reduce long rows, and slow on short ones.
_FOLD = 64


def proven(check: checks.Check, contract: Contract, rows: pa.RecordBatch) -> bool:
    if not isinstance(check, checks.Constraint) or check.path:
        return False
    values, column = rows[check.column], contract.column(check.column)
    if check.name == "required":
        return not values.null_count
    if not column or column.kind != "string":
        return False
    if check.name == "enum":
        return bool(pc.is_in(values, strings(check.value)).true_count == len(values) - values.null_count)
    return check.name == "pattern" and _all_match(values, check.value[0])


def plainly_harmless(values: pa.Array) -> bool:
    """Whether the values are all too short and plain to be personal, or are few and hold nothing that looks it."""
    if not pa.types.is_string(values.type):
        return False
    data, bounds = contents(values)
    longest = np.diff(bounds).max(initial=0)
    if longest < 15 and (longest < 11 or data.min() > ord(".")) and not (data == ord("@")).any():
        return True
    return len(pc.unique(values[:1000])) < 250 and not pc.match_substring_regex(pc.unique(values), PERSONAL).true_count


@dataclass(frozen=True)
class Skimmed:
    #: Each column with a pattern that all its values match.
    matching: frozenset[tuple[str, str]] = frozenset()
    #: The columns in which no value can be personal.
    harmless: frozenset[str] = frozenset()

    def proves(self, check: checks.Check) -> bool:
        pattern = isinstance(check, checks.Constraint) and check.name == "pattern" and (check.column, *check.value)
        return pattern in self.matching


def skim(contract: Contract, candidate: Candidate) -> Skimmed:
    """Read the ids from the candidate's files. Matching them one by one would be half of the audit."""
    manifest = candidate.manifest
    patterns = {
        column.name: column.pattern
        for column in contract.columns
        if column.kind == "string" and column.pattern and _allowed(column.pattern)
        if (column.name, "VARCHAR") in manifest.layout
    }
    matching, harmless = set(patterns), set(patterns)
    if not patterns or sum(part.rows for part in manifest.parts) < SKIM_FROM_ROWS:
        return Skimmed()
    for part in manifest.parts:
        try:
            with pq.ParquetFile(local_copy(candidate.folder / part.data), pre_buffer=False) as file:
                for rows in read_ahead(
                    file.iter_batches(columns=list(patterns), use_threads=resources.arrow_may_use_threads())
                ):
                    matching = {name for name in matching if _all_match(rows[name], patterns[name])}
                    harmless = {name for name in harmless if plainly_harmless(rows[name])}
        except (pa.ArrowException, OSError):
            return Skimmed()
    return Skimmed(frozenset((name, patterns[name]) for name in matching), frozenset(harmless))


def _all_match(text: pa.Array, pattern: str) -> bool:
    """Ids have one length. They match if, at each place, all from the lowest byte to the highest is allowed."""
    allowed = _allowed(pattern)
    if allowed is None:
        return False
    data, bounds = contents(text.drop_null() if text.null_count else text)
    if (np.diff(bounds) != len(allowed)).any():
        return False
    lowest, highest = (_extreme(data, len(allowed), *way) for way in ((np.minimum, 255), (np.maximum, 0)))
    return all(place[low : high + 1].all() for place, low, high in zip(allowed, lowest, highest, strict=True))


def _extreme(data: Bytes, width: int, pick: np.ufunc, start: int) -> list[int]:
    whole = len(data) - len(data) % (width * _FOLD)
    folded = pick.reduce(data[:whole].reshape(-1, width * _FOLD), initial=start)
    found: list[int] = pick.reduce(np.concatenate([folded, data[whole:]]).reshape(-1, width)).tolist()
    return found


@lru_cache(maxsize=1024)
def _allowed(pattern: str) -> list[Flags] | None:
    """For each place of a pattern of fixed length, the bytes that it takes; None for any other pattern."""
    whole = re.fullmatch(rf"\^?((?:{_PLACE.pattern})++)\$?", pattern, re.ASCII)
    if whole is None:
        return None
    ascii_, places = strings([chr(code) for code in range(128)]), list[Flags]()
    for one, times in _PLACE.findall(whole[1]):
        places += [np.pad(matches(ascii_, one), (0, 128))] * int(times or 1)
    return places
