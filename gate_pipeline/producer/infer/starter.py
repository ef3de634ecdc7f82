"""A commented contract to start from, which its sample is known to pass."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from gate_pipeline.audit.judge import causes
from gate_pipeline.catalog.loader import contract_from_document
from gate_pipeline.common.redaction import mask_personal
from gate_pipeline.common.text import plural
from gate_pipeline.contract import sql
from gate_pipeline.contract.database_query import parameters_of
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.yaml_document import parse_document
from gate_pipeline.errors import UsageError
from gate_pipeline.files.cache import temporary_folder
from gate_pipeline.producer.check import check
from gate_pipeline.producer.infer.column_types import options_for
from gate_pipeline.producer.infer.constraints import guess_columns
from gate_pipeline.producer.infer.draft import Entry, contract_text
from gate_pipeline.producer.infer.printed_schema import parse_printed_schema
from gate_pipeline.producer.infer.sample import Sample, read_sample, with_flags
from gate_pipeline.records.report import Report

_NEXT_STEPS = """
# To publish a delivery a day, add partition: {grain: daily, start: YYYY-MM-DD}
# and say under source where it arrives, like path: ../data/incoming/%(name)s/{partition}/*
"""
_NEXT_STEPS_FOR_QUERY = """
# Each run replaces the whole table with what the query gives, so remove any LIMIT.
# To run it every day, add schedule: "@daily"
# To publish a day at a time, add partition: {grain: daily, start: YYYY-MM-DD}
# and end the query like: WHERE created_at >= $start AND created_at < $end
"""


@dataclass(frozen=True)
class StarterContract:
    text: str
    #: The sample's audit under that text. None when there were no rows to audit.
    report: Report | None = None


def from_files(
    paths: Sequence[Path],
    name: str | None = None,
    owner: str | None = None,
    reading: Mapping[str, str] | None = None,
    classified: Collection[str] = (),
    next_steps: str = _NEXT_STEPS,
) -> StarterContract:
    """Infer a contract. `reading` holds keys of `source`, and `classified` the columns known to be personal."""
    name = name or _name_for(paths[0])
    reading = dict(reading or {})
    # Loaded first, so that a bad name or option is refused before a large file is read.
    bare = _bare_contract(name, owner, reading)
    sample = read_sample(paths, bare.source)
    _check_no_doubts(sample.doubts, reading)
    options = options_for(sample)
    columns = guess_columns(sample, options, name, classified)
    for column in columns:
        if position := sample.positions.get(column.keys["name"]):
            column.keys["position"] = position
            column.notes.append("The file gives it no name of its own, so it is found by its place. Rename it.")
    if "records" in sample.detected:
        reading["records"] = sample.detected["records"]
    source = reading | options.document()
    if bare.source.header is not None:
        source["header"] = bare.source.header
    about = (
        f"Inferred from {plural(sample.rows, 'row')}. Every rule is a guess, so read it before you rely on it. "
        "The less certain ones only warn: remove their severity to have them block."
    )
    volume = "" if sample.rows else "\nvolume: {min_rows: 0}  # The sample has no rows.\n"

    def write_and_audit() -> tuple[str, Report]:
        text = contract_text(name, owner, about, source, columns) + volume + next_steps % {"name": name}
        return text, check(sample.files, _load(text))

    text, report = write_and_audit()
    # Profiles see a batch at a time, so only the audit finds a key that repeats far apart.
    failed = {result.id for result in report.rules if result.status == "failed"}
    keys = [column for column in columns if f"{column.keys['name']}.unique" in failed]
    for column in keys:
        del column.keys["unique"]
        column.notes = [note for note in column.notes if "the key" not in note]
        column.remove_warning("unique")
    if keys:
        text, report = write_and_audit()
    if blocking := causes(report.rules):
        result = blocking[0]
        unsaid = [row for row in result.samples[:1] if row.line and row.note and row.note not in result.message]
        places = [f" ({row.file}:{row.line} {row.note})" for row in unsaid]
        reason = with_flags(result.message + "".join(places)).rstrip(".")
        raise UsageError(
            f"No contract was written, as the sample would fail {result.id}: {reason}. "
            "Correct the sample, and infer again."
        )
    _check_same_reading(sample, report)
    doubts = [row for result in report.rules if result.id == "file.suspicious" for row in result.samples]
    _check_no_doubts([f"{row.file}:{row.line}: {row.note}" for row in doubts], reading)
    return StarterContract(text, report)


def _check_no_doubts(doubts: Sequence[str], reading: Collection[str]) -> None:
    """Refuse a draft while the reader doubts where the table starts or ends, and no flag has settled it."""
    for key, advice in (("header", ""), ("footer", " If every row is data, give --footer 0.")):
        for doubt in doubts:
            if key not in reading and f"source.{key}" in doubt:
                raise UsageError(f"No contract was written. {with_flags(doubt)}{advice}")


def _check_same_reading(sample: Sample, report: Report) -> None:
    """Refuse a draft under which the gate finds another table than the one that the draft describes."""
    lines = [file.detected["header_line"] for file in report.files if "header_line" in file.detected]
    if sorted(lines) != sorted(sample.header_lines) or sum(file.rows for file in report.files) != sample.rows:
        raise UsageError(
            "No contract was written, as it is not certain where the sample's table lies. "
            "Say so with --header, --sheet or --records."
        )


def from_batches(
    batches: Iterator[pa.RecordBatch], name: str, owner: str, classified: Collection[str]
) -> StarterContract:
    """Infer a contract from Arrow batches. There must be a first batch, even if it has no rows."""
    first = next(batches)
    with temporary_folder() as folder:
        path = folder / "served.arrow"
        with pa.ipc.new_stream(str(path), first.schema) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)
        return from_files([path], name, owner, classified=classified)


def from_query(
    connection: str, query: str, name: str, owner: str | None, fetch: Callable[[Contract, Path], Path]
) -> StarterContract:
    """Infer a contract whose source is a query. `fetch` writes a contract's result to a file in a folder."""
    source = {"connection": connection, "query": query}
    if parameters := parameters_of(query):
        raise UsageError(
            f"${min(parameters)} has no value yet. Infer from a query without it, and add it to the draft."
        )
    bare = _bare_contract(name, owner, source)
    with temporary_folder() as folder:
        return from_files([fetch(bare, folder)], name, owner, source, next_steps=_NEXT_STEPS_FOR_QUERY)


def from_printed_schema(text: str, name: str | None = None, owner: str | None = None) -> StarterContract | None:
    """A contract from what pandas' `dtypes` or Spark's `printSchema()` prints. None for any other text."""
    columns = parse_printed_schema(text)
    if columns is None:
        return None
    about = "Written from a printed schema. No data was seen, so add keys, enums and ranges, or infer from a file."
    name = name or "my_dataset"
    written = contract_text(name, owner, about, {}, columns) + _NEXT_STEPS % {"name": name}
    _load(written)
    return StarterContract(written)


def _bare_contract(name: str, owner: str | None, source: Mapping[str, str]) -> Contract:
    return _load(contract_text(name, owner, "", source, [Entry({"name": "a", "type": "string"})]))


def _load(text: str) -> Contract:
    return contract_from_document(parse_document(text, "the inferred contract"))


def _name_for(path: Path) -> str:
    """The file's name without its date, or else that of the nearest folder that has one."""
    for part in (path.name.partition(".")[0], *(parent.name for parent in path.absolute().parents)):
        words = re.findall(r"[a-z][a-z0-9]*", mask_personal(part).lower())
        name = "_".join(words)[:80].rstrip("_")
        if name:
            return f"{name}_data" if name.endswith(("_raw", "_candidate")) or name in sql.OWN_TABLES else name
    return "my_dataset"
