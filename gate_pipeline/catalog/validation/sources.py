"""Validation of what kind of source a contract has, and of a query or a topic."""

import re
from collections.abc import Iterator

from gate_pipeline.contract import message_columns
from gate_pipeline.contract.database_query import QueryCursor, parameters_of, readings
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.modes import why_partition_is_needed
from gate_pipeline.contract.references import unknown_column_message
from gate_pipeline.contract.source import Source
from gate_pipeline.contract.types import TEMPORAL, parse_literal
from gate_pipeline.contract.yaml_document import Problems, at
from gate_pipeline.errors import did_you_mean
from gate_pipeline.files.remote import origins

_FILE_KEYS = ("format", "encoding", "delimiter", "sheet", "records")
_NEEDS = {
    "partition": "'partition'",
    "start": "partition.grain",
    "end": "partition.grain",
    "cursor": "source.cursor",
}


def source_problems(contract: Contract) -> Problems:
    yield from _kind_problems(contract.source)
    yield from _query_problems(contract)
    yield from _topic_problems(contract)


def _kind_problems(source: Source) -> Problems:
    if source.sql and (source.path or source.control):
        yield ("source", "sql"), "A source is either 'sql' or files. Remove 'path' and 'control', or 'sql'."
    elif len(source.kinds) > 1:
        first, second = source.kinds[:2]
        yield ("source", second), f"A source is either '{first}' or '{second}'. Remove one."
    elif source.query or source.topic:
        if not source.connection:
            message = f"'{source.kinds[0]}' needs 'connection': the NAME of a variable GATE_CONNECTION_<NAME>."
            yield ("source", source.kinds[0]), message
        if source.control:
            yield ("source", "control"), f"'control' is for files, not for a {source.kinds[0]}. Remove it."
    elif source.connection and not source.path:
        yield ("source", "connection"), "'connection' needs what to read there: a 'query', a 'topic' or a 'path'."
    elif source.connection and not (source.path or "").startswith((*origins.SCHEMES, "${")):
        yield ("source", "connection"), f"'connection' is for a 'path' in {', '.join(origins.SCHEMES)}. Remove it."


def _query_problems(contract: Contract) -> Problems:
    source, mode = contract.source, contract.delivery.mode
    if not source.query:
        if source.cursor:
            yield ("source", "cursor"), "'cursor' needs 'query'. Remove it."
        return
    yield from at(("source", "query"), _text_problems(contract, source.query))
    for key in _FILE_KEYS:
        if getattr(source, key):
            yield ("source", key), f"'{key}' is for files, not for a query. Remove it."
    if mode == "append":
        message = "A query cannot append. Use mode replace with $start and $end, or mode merge with source.cursor."
        yield ("delivery", "mode"), message
    elif mode == "merge" and not source.cursor:
        yield ("source", "query"), "In mode merge a query needs source.cursor: the column that tells what is new."
    elif source.cursor and mode != "merge":
        yield ("source", "cursor"), "'cursor' reads only what is new, so it needs delivery: {mode: merge, ...}."
    elif source.cursor:
        yield from at(("source", "cursor"), _cursor_problems(contract, source.cursor))


def _text_problems(contract: Contract, query: str) -> Iterator[str]:
    standard, mysql = readings(query)
    if "\0" in query or not (standard.is_one_select or mysql.is_one_select):
        yield "'query' must be one SELECT statement."
    by = (contract.partitioned_by or "").lower()
    known = {"now"}
    if contract.partition:
        known |= {"partition", *filter(None, [by])}
    if contract.partition and contract.partition.grain:
        known |= {"start", "end"}
    if contract.source.cursor:
        known.add("cursor")
    for name in sorted(set(standard.parameters) & set(mysql.parameters) - known):
        if name in _NEEDS:
            yield f"${name} needs {_NEEDS[name]}."
        else:
            yield f"There is no parameter ${name}.{did_you_mean(name, sorted(known))}"
    used = parameters_of(query)
    if contract.source.cursor and "cursor" not in used:
        yield f"The query does not use $cursor. Add: WHERE {contract.source.cursor.column} >= $cursor"
    if by and not used & {by, "partition"}:
        yield f"The query would give every {by} the same rows. Add: WHERE {by} = ${by}"


def _cursor_problems(contract: Contract, cursor: QueryCursor) -> Iterator[str]:
    column = contract.column(cursor.column)
    if column is None:
        yield unknown_column_message(contract, cursor.column)
        return
    if column.kind not in ("integer", *TEMPORAL) or column.format:
        yield f"'{column.name}' cannot be a cursor. Use an integer, or a date or timestamp that has no 'format'."
        return
    if column.classified:
        yield f"'{column.name}' is classified, and the ledger records a cursor's value. Use another column."
    if cursor.lookback_seconds and column.kind == "integer":
        yield f"'{column.name}' is not a time. Remove 'lookback_seconds', and write $cursor - 100 in the query."
    try:
        int(cursor.start) if column.kind == "integer" else parse_literal(cursor.start, column.kind, contract.zone)
    except ValueError:
        yield f"The cursor's start '{cursor.start}' is not a value of type {column.kind}."


def _topic_problems(contract: Contract) -> Problems:
    source = contract.source
    if not source.topic:
        for key in sorted(source.model_fields_set & {"batch", "registry", "dead_letter", "envelope"}):
            yield ("source", key), f"'{key}' applies to a 'topic'. Remove it."
        return
    for key, name in (("topic", source.topic), ("dead_letter", source.dead_letter)):
        if name and not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
            yield ("source", key), f"'{key}' must name one topic, in up to 249 letters, digits, '.', '_' and '-'."
    if source.dead_letter == source.topic:
        yield ("source", "dead_letter"), "'dead_letter' is the topic itself, which would loop. Name another."
    if contract.delivery.mode == "replace":
        yield ("source", "topic"), "A topic is read in batches. Add delivery: {mode: append}, or mode merge."
    elif contract.delivery.mode == "append" and (why := why_partition_is_needed(contract)):
        yield ("source", "topic"), f"A topic's batch is of no one partition, and {why}."
    if contract.volume.min_rows:
        message = "A topic's batch is whatever has come, and may have no rows. Remove 'min_rows', and use 'freshness'."
        yield ("volume", "min_rows"), message
    yield from _message_problems(contract)


def _message_problems(contract: Contract) -> Problems:
    envelope, sequence = contract.source.envelope, contract.delivery.sequence
    for index, column in enumerate(contract.columns):
        wanted = message_columns.TYPES.get(column.name.lower(), column.kind)
        if column.kind != wanted:
            yield ("schema", index), f"'{column.name}' comes from the message itself. Give it type {wanted}."
    if envelope and sequence and not message_columns.is_metadata(sequence, envelope):
        message = f"A delete has only its row's old '{sequence}', or none, so it could lose to that row."
        yield ("delivery", "sequence"), f"{message} Declare {message_columns.OFFSET}, and make it the sequence."
