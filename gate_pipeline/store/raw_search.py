"""Searching a dataset's raw files for erased rows, and replacing each file that has some by its remainder."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gate_pipeline.builder.generation import read_delivery
from gate_pipeline.common import progress
from gate_pipeline.contract.fingerprints import shaping_fingerprint
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import GateError
from gate_pipeline.files import durable
from gate_pipeline.files.cache import temporary_copy
from gate_pipeline.files.digests import digest_if_exists, file_digest
from gate_pipeline.files.locations import Location
from gate_pipeline.intake.amendments import read_patches, write_patches
from gate_pipeline.intake.batches import Reading, TypedBatch
from gate_pipeline.intake.delivery import Delivery, Input
from gate_pipeline.intake.erased_keys import ErasedKeys
from gate_pipeline.intake.flaws import Unreadable
from gate_pipeline.intake.names import NameMatcher
from gate_pipeline.intake.remainders import removed_whole, write_remainder
from gate_pipeline.intake.text_search import Phrases, texts_of
from gate_pipeline.intake.values.arrow_text import as_text
from gate_pipeline.records.erasure_events import Redacted
from gate_pipeline.records.events import Activated, Built, Landed, RawFile, Received, Released
from gate_pipeline.store import erasures, raw
from gate_pipeline.store.erasures import Remainders, file_key
from gate_pipeline.store.store import Store

#: Their values are packed or encoded, so only reading them shows what they hold.
_BINARY_FORMATS = ("parquet", "arrow", "avro")


@dataclass
class Search:
    """What a search found."""

    rows: int = 0
    #: The keys of the files that were searched, and of those among them that go whole.
    searched: list[str] = field(default_factory=list)
    whole: set[str] = field(default_factory=set)
    #: For each file to replace, the SHA-256 of its remainder; empty in a dry run.
    remainders: dict[str, str] = field(default_factory=dict)
    generations: list[str] = field(default_factory=list)
    #: The columns in which rows that stay have one of the values.
    elsewhere: set[str] = field(default_factory=set)


@dataclass
class _File:
    """A delivered file, with all that the ledger says of it."""

    raw: RawFile
    contract: Contract
    is_control: bool = False
    was_released: bool = False
    #: The amendments that each of its landings lays over it.
    amendments: set[tuple[RawFile, ...]] = field(default_factory=lambda: {()})


@dataclass
class _Found:
    #: By table, the numbers of the erased rows.
    rows: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    #: Of those, the rows that are not blank yet.
    new: set[tuple[int, int]] = field(default_factory=set)
    elsewhere: set[str] = field(default_factory=set)
    is_broken: bool = False
    is_binary: bool = False
    #: Whether a file that was never released has a value, and no column to tell its rows by.
    is_misplaced: bool = False


def redact_new_files(store: Store, dataset: str) -> None:
    """For clean-up: search the files that have landed since the last search."""
    if count := erasures.count(store, dataset):
        done = {key for each in store.ledger.find(dataset, Redacted) if each.erasures == count for key in each.searched}
        remainders = Remainders(store, dataset)
        files = [
            file
            for file in _stored_files(store, dataset, remainders)
            if not all(
                file_key(each) in done and remainders.recorded(each) in (None, remainders.stored(each))
                for each in (file.raw, *(each for group in file.amendments for each in group))
            )
        ]
        if files and (keys := erasures.erased_keys(store, dataset)):
            _record(store, dataset, keys, _Searcher(store, dataset, keys, None, dry_run=False).run(files))


def redact(store: Store, dataset: str, keys: ErasedKeys, phrases: Phrases, dry_run: bool) -> Search:
    """Search every raw file, store the remainders and bar the generations. Call it under the dataset's lock."""
    files = _stored_files(store, dataset, Remainders(store, dataset))
    search = _Searcher(store, dataset, keys, phrases, dry_run).run(files)
    last = store.ledger.last(dataset, Redacted)
    if not dry_run and (search.remainders or search.generations or not last or last.erasures != keys.count):
        _record(store, dataset, keys, search)
    return search


def _record(store: Store, dataset: str, keys: ErasedKeys, search: Search) -> None:
    event = Redacted(
        at=store.now(),
        erasures=keys.count,
        searched=tuple(search.searched),
        remainders=search.remainders,
        generations=tuple(search.generations),
    )
    store.ledger.append(dataset, event)


def _stored_files(store: Store, dataset: str, remainders: Remainders) -> list[_File]:
    """Each is read under the contract that shaped what is served of it, or else its last build, or else today's."""
    ledger = store.ledger
    activated = [ledger.contract(dataset, each.contract.fingerprint) for each in ledger.find(dataset, Activated)]
    shapers = {shaping_fingerprint(contract): contract for contract in activated}
    served = {pointer.generation for pointer in ledger.pointers(dataset)}
    builds = sorted(ledger.find(dataset, Built), key=lambda built: (built.generation in served, built.at))
    by_landing = {(built.partition, built.landing): built for built in builds}
    ever_served = {pointer.generation for each in ledger.find(dataset, Released) for pointer in each.pointers}
    released = {(built.partition, built.landing) for built in builds if built.generation in ever_served}
    files: dict[str, _File] = {}

    def add(event: Landed | Received, contract: Contract) -> None:
        for each in filter(None, (*event.files, event.control)):
            files.setdefault(file_key(each), _File(each, contract, each not in event.files))

    def is_unserved(landed: Landed) -> bool:
        built = by_landing.get((landed.partition, landed.landing))
        return built is None or built.generation not in served

    for landed in sorted(ledger.find(dataset, Landed), key=is_unserved):
        built = by_landing.get((landed.partition, landed.landing))
        add(landed, shapers.get(built.shaping if built else "", activated[0]))
        for each in landed.files:
            files[file_key(each)].amendments.add(raw.amendments_of(landed, each))
            files[file_key(each)].was_released |= (landed.partition, landed.landing) in released
    for received in ledger.find(dataset, Received):
        add(received, activated[0])

    def is_stored(file: RawFile) -> bool:
        return (store.raw(dataset) / remainders.stored(file)).is_file()

    for file in files.values():
        file.amendments = {tuple(filter(is_stored, group)) for group in file.amendments}
    return [file for file in files.values() if is_stored(file.raw)]


class _Searcher:
    def __init__(self, store: Store, dataset: str, keys: ErasedKeys, phrases: Phrases | None, dry_run: bool) -> None:
        """Without `phrases`, the values are known only by their hashes."""
        self._store, self._dataset, self._keys, self._phrases, self._dry_run = store, dataset, keys, phrases, dry_run
        self._remainders = Remainders(store, dataset)
        self._result = Search()

    def run(self, files: list[_File]) -> Search:
        with progress.task("Searching", len(files)) as advance:
            for file in files:
                self._search(file)
                advance(1)
        self._result.generations = self._generations_to_bar()
        return self._result

    def _input(self, file: RawFile, amendments: tuple[RawFile, ...] = ()) -> Input:
        return raw.stored_input(self._store.raw(self._dataset), self._remainders, file, amendments)

    def _search(self, file: _File) -> None:
        stored, result = self._input(file.raw), self._result
        if digest_if_exists(stored.path) != stored.path.name:
            raise GateError(
                f"{stored.path} has changed, so it cannot be searched. Restore or delete it, and run again."
            )
        result.searched.append(file_key(file.raw))
        found = _Found(is_broken=True) if file.is_control else self._find_rows(file)
        if found.is_misplaced or (found.is_broken and (found.new or self._may_hold(stored, file.contract, found))):
            result.whole.add(file_key(file.raw))
            self._replace(file.raw, lambda path: write_remainder(path, "", file.contract, removed_whole()))
        # A value can also lie outside the rows: in a title, on another sheet, in a message's header.
        elif found.new or (self._phrases and not found.elsewhere and self._may_hold(stored, file.contract, found)):
            readings = _with_erased(read_delivery(file.contract, Delivery([stored])), found)
            self._replace(file.raw, lambda path: write_remainder(path, stored.name, file.contract, readings))
        result.rows += len(found.new)
        if file_key(file.raw) not in result.whole:
            result.elsewhere |= found.elsewhere
        for amendment in sorted({each for group in file.amendments for each in group}, key=file_key):
            self._search_amendment(amendment, found, file_key(file.raw) in result.whole)

    def _find_rows(self, file: _File) -> _Found:
        """A row is erased if it has the value as it was delivered, or after any amendment."""
        found = _Found()
        for amendments in sorted(file.amendments, key=len):
            stored = self._input(file.raw, amendments)
            for table, reading in enumerate(read_delivery(file.contract, Delivery([stored]))):
                first = 0
                for batch in reading.batches:
                    marked = self._keys.mark(file.contract, batch)
                    erased = _numbers(marked.erased, first)
                    found.rows[table] |= erased
                    found.new |= {(table, number) for number in erased - _numbers(batch.erased, first)}
                    found.elsewhere.update(self._columns_with_values(marked))
                    if not (file.was_released or found.is_misplaced):
                        found.is_misplaced = self._has_value_without_column(file.contract, marked)
                    first += len(batch.lines)
                found.is_broken |= bool(reading.findings.broken)
                found.is_binary |= reading.findings.detected.get("format") in _BINARY_FORMATS
        return found

    def _has_value_without_column(self, contract: Contract, batch: TypedBatch) -> bool:
        """As when the producer renamed the column, or sent another delimiter."""
        if batch.undeclared is None:
            return False
        declared, sent = NameMatcher(contract.columns), batch.originals()
        columns = [sent.column(name) for each in self._keys.hashes if (name := declared.declared(each))]
        if all(column.null_count < len(column) for column in columns):
            return False
        cells = (cell for column in batch.undeclared.columns for cell in pc.unique(column).drop_null().to_pylist())
        return self._keys.found_in("\n".join([*batch.undeclared.schema.names, *cells]))

    def _columns_with_values(self, batch: TypedBatch) -> Iterator[str]:
        if self._phrases is None:
            return
        for columns, is_declared in ((batch.originals(), True), (batch.undeclared, False)):
            if columns is not None:
                kept = columns if batch.erased is None else columns.filter(pc.invert(batch.erased))
                if not is_declared and self._phrases.found_in("\n".join(kept.schema.names)):
                    yield "the name of an undeclared column"
                for name, values in zip(kept.schema.names, kept.columns, strict=True):
                    if self._phrases.count_in(as_text(values)):
                        yield name if is_declared else "an undeclared column"

    def _may_hold(self, stored: Input, contract: Contract, found: _Found) -> bool:
        """Whether its bytes hold a value. Those of a broken file that cannot be searched are taken to."""
        if stored.is_remainder:
            return found.is_broken and bool(found.elsewhere)
        if found.is_broken and found.is_binary:
            return True
        finders = [self._phrases.found_in] if self._phrases else []
        finders += [self._keys.found_in] if found.is_broken else []
        try:
            with temporary_copy(stored.path) as path:
                texts = texts_of(path, stored.name, contract.source)
                return any(finds(text) for text in texts for finds in finders)
        except Unreadable:
            return True

    def _search_amendment(self, amendment: RawFile, found: _Found, goes_whole: bool) -> None:
        self._result.searched.append(file_key(amendment))
        with temporary_copy(self._input(amendment).path) as path:
            patches = list(read_patches(path))
        kept = [patch for patch in patches if not (goes_whole or patch.number in found.rows[patch.table])]
        if kept != patches:
            self._replace(amendment, partial(write_patches, kept))

    def _replace(self, file: RawFile, write: Callable[[Path], None]) -> None:
        sha256 = ""
        if not self._dry_run:
            folder: Location = self._store.raw(self._dataset)
            with durable.scratch(folder) as scratch:
                write(path := durable.make_folder(scratch) / "remainder")
                sha256 = file_digest(path)
                if not durable.copy_exact(path, folder / sha256, sha256):
                    raise GateError(f"{path} changed while it was being stored. Run again.")
        self._result.remainders[file_key(file)] = sha256

    def _generations_to_bar(self) -> list[str]:
        ledger, dataset, result = self._store.ledger, self._dataset, self._result
        landings = {(each.partition, each.landing): each for each in ledger.find(dataset, Landed)}
        builds = {built.generation: built for built in reversed(ledger.find(dataset, Built))}
        found = set()
        for name, built in builds.items():
            if landed := landings.get((built.partition, built.landing)):
                keys = set(map(file_key, landed.raw))
                # What was built from files that are lost cannot be shown to be without the values.
                unknown = self._phrases and not keys.issubset(result.searched) and self._is_stored(name)
                is_touched = unknown or not keys.isdisjoint(result.remainders)
                is_stale = not erasures.leaves_out_all(built.manifest, self._keys.count)
                if (is_touched and is_stale) or not keys.isdisjoint(result.whole):
                    found.add(name)
        releases = ledger.find(dataset, Released) if found else []
        merged_from = [each.release for each in releases if any(p.generation in found for p in each.pointers)]
        recipes = {name: built.recipe for name, built in builds.items() if built.recipe}
        found |= {
            name
            for name, recipe in recipes.items()
            if found & set(recipe.added) or (merged_from and recipe.release >= min(merged_from))
        }
        return sorted(found - erasures.barred_generations(self._store, dataset))

    def _is_stored(self, generation: str) -> bool:
        return (self._store.generations(self._dataset) / generation).is_dir()


def _numbers(mask: pa.Array | None, first: int) -> set[int]:
    return set() if mask is None else {first + index for index in pc.indices_nonzero(mask).to_pylist()}


def _with_erased(readings: Iterator[Reading], found: _Found) -> Iterator[Reading]:
    def marked(batches: Iterator[TypedBatch], numbers: list[int]) -> Iterator[TypedBatch]:
        first = 0
        for batch in batches:
            end = first + len(batch.lines)
            yield replace(batch, erased=pa.array(np.isin(np.arange(first, end), numbers)))
            first = end

    for table, reading in enumerate(readings):
        yield replace(reading, batches=marked(reading.batches, sorted(found.rows[table])))
