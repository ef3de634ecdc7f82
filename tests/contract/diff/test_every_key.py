"""No key of the contract's model, present or future, can change without the comparison reporting it."""

from datetime import date
from typing import get_args

import pytest

from gate_pipeline.catalog.loader import contract_from_document
from gate_pipeline.common.model import Model
from gate_pipeline.contract import model
from gate_pipeline.contract.columns import Column, Member, Shape
from gate_pipeline.contract.dagster_settings import DagsterSettings
from gate_pipeline.contract.database_query import QueryCursor
from gate_pipeline.contract.diff import settings
from gate_pipeline.contract.diff.compare import compare
from gate_pipeline.contract.source import Limits, Source
from gate_pipeline.contract.yaml_document import parse_document
from tests.contract.diff.test_compare import NOW

FULL = """
name: payments
owner: {team: eng}
consumers: [{name: board}]
source: {path: "in/{partition}/{shop}/*"}
partition: {grain: daily, start: 2024-03-01, column: day, by: {shop: [a]}}
freshness: {sla_hours: 3}
volume: {max_deviation: 20%}
schema:
  - {name: id, type: string, max_length: 5, severity: quarantine}
  - {name: n, type: integer}
  - {name: day, type: date}
  - {name: box, type: struct, fields: [{name: a, type: string, required: true}, {name: b, type: string}]}
  - {name: pairs, type: map, keys: string, values: {type: string, required: true}}
  - {name: tags, type: list, items: string}
rules:
  - {id: a, assert: n > 0}
  - {id: b, unique: [id]}
  - {id: c, references: {columns: [id], dataset: shops}}
  - {id: d, metric: SELECT 1, maximum: 9}
  - {id: e, violations: SELECT 1}
  - {id: f, distribution: {column: id, max_shift: 5%}}
  - {id: g, reconcile: {query: SELECT count(*) FROM payments}}
  - {id: h, prose: Be right.}
  - {id: i, unsupported: A macro.}
audiences: {team: {columns: [id, n]}}
serve_to: [{connection: bi, table: a.b}]
"""
LOADED = contract_from_document(parse_document(FULL, "c.yaml"))
# As a stored contract has it, since loading would look for the function.
PYTHON_RULE = model.Declared(id="j", python="f", columns=("id",), code="0123")
# No contract that loads has both a path and a cursor.
SOURCE = LOADED.source.model_copy(update={"cursor": QueryCursor(column="id", start="0")})
CONTRACT = LOADED.model_copy(update={"rules": (*LOADED.rules, PYTHON_RULE), "source": SOURCE})
#: Another value for each key that is compiled into something else. Any other key takes any text.
OTHER_VALUES = {
    **dict.fromkeys(("assert_", "where", "rows", "measured_by"), "n > 7"),
    **dict.fromkeys(("metric", "violations", "query", "sql"), "SELECT 7"),
    **dict.fromkeys(("minimum", "maximum", "equals", "tolerance", "max_quarantined"), "7"),
    **dict.fromkeys(("max_deviation", "max_shrink", "max_shift", "target"), "7%"),
    **dict.fromkeys(("min_length", "max_length", "min_rows", "max_rows", "baseline", "late_days", "sla_hours"), 7),
    **dict.fromkeys(("notice_days", "quarantine_days", "superseded_days", *Limits.model_fields), 7),
    **dict.fromkeys(("enum", "required_keys", "aliases", "null_values", "except_", "to", "allow"), ("n",)),
    **dict.fromkeys(("columns", "unique"), ("n",)),
    **dict.fromkeys(("start", "end"), "2024-07-01"),
    (Limits, "columns"): 7,
    "by": {"shop": ("b",)},
    "column": "n",
    "days": ("mon",),
    "engines": ("duckdb",),
    "extra_columns": "block",
    "grain": "monthly",
    "masks": {"id": "hash"},
    "owed_from": {"a": date(2030, 1, 1)},
    "required": True,
    "scope": "partition",
    "severity": "waivable",
    "timezone": "Asia/Tokyo",
    "type": "uuid",
    "warn_until": date(2030, 1, 1),
}


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return {annotation}
    return {found for argument in get_args(annotation) for found in models_in(argument)}


def every_key():
    found, pending = [], [model.Contract]
    for kind in pending:
        kind.model_rebuild()
        for name, field in kind.model_fields.items():
            nested = models_in(field.annotation)
            pending.extend(sorted(nested - set(pending), key=str))
            if not nested and name != "description":
                found.append((kind, name))
    return found


def edits(value, kind, name):
    """Copies of a value, in each of which one block of that kind has another value for the key."""
    if isinstance(value, Model):
        if type(value) is kind:
            yield value.model_copy(update={name: OTHER_VALUES.get((kind, name), OTHER_VALUES.get(name, "other"))})
        for key, child in value:
            yield from (value.model_copy(update={key: edited}) for edited in edits(child, kind, name))
    elif isinstance(value, tuple):
        for index, child in enumerate(value):
            yield from ((*value[:index], edited, *value[index + 1 :]) for edited in edits(child, kind, name))
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from (value | {key: edited} for edited in edits(child, kind, name))


def test_a_change_to_any_key_is_reported_and_to_an_unknown_one_needs_approval():
    keys = every_key()
    assert {(model.Audience, "rows"), (Limits, "nesting"), (Member, "aliases")} <= set(keys)
    ignored = []
    for kind, name in keys:
        key = kind.model_fields[name].alias or name
        compared_whole = kind in (model.Owner, model.Consumer, DagsterSettings)
        known = compared_whole or any((base, key) in settings._KEYS for base in kind.__mro__)
        differences = (compare(CONTRACT, edited, NOW) for edited in edits(CONTRACT, kind, name))
        if not any(difference.changes if known else difference.needs_approval for difference in differences):
            ignored.append(f"{kind.__name__}.{key}")
    assert ignored == []


@pytest.mark.parametrize(("kind", "key"), [(Source, "path"), (Shape, "max_length"), (model.Audience, "columns")])
def test_under_an_unknown_key_columns_are_neither_added_nor_reordered_freely(monkeypatch, kind, key):
    old = CONTRACT.model_copy(update={"columns": (*CONTRACT.columns, Column(name="k", type="date", required=True))})
    layouts = (old.columns[::-1], (*old.columns, Column(name="note", type="string")))
    edited = [old.model_copy(update={"columns": columns}) for columns in layouts]
    assert [compare(old, new, NOW).needs_approval for new in edited] == [False, False]
    monkeypatch.delitem(settings._KEYS, (kind, key))
    assert [compare(old, new, NOW).needs_approval for new in edited] == [True, True]
