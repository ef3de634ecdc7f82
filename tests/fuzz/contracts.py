"""Contracts in every dialect. They are only loaded: no location in one is opened, and its library is made up."""

from contextlib import suppress
from pathlib import Path

import yaml

from gate_pipeline.catalog.dialects.export import export
from gate_pipeline.catalog.loader import decode_text, load_file
from gate_pipeline.contract.model import Contract
from gate_pipeline.errors import ContractError
from tests.fuzz.mutations import VALUES, mutate_text, mutate_tree

HEAD = "name: t\nowner: {team: a}\n"
ID = "schema: [{name: id, type: string}, {name: n, type: integer}, {name: paid, type: timestamp}]\n"
#: Between them these use every key. Many small ones load faster than one large one, and some keys exclude others.
BODIES = [
    """version: 1.10
status: draft
description: A table.
consumers: [{name: board, team: b}]
extra_columns: block
max_quarantined: 5%
samples: 3
engine: duckdb
timeout_seconds: 9
privacy: {severity: warn, except: [id], owner: a}
retention: {quarantine_days: 45, superseded_days: 9}
breaking_change_policy: {notice_days: 30, migration_pattern: both}
dagster: {key_prefix: [raw], group: g, tags: {tier: gold}}
release_group: shop
""",
    """source: {path: "in/{partition}/*", control: "in/{partition}/c.json", ready: "in/{partition}/ok", records: a.b}
partition: {grain: daily, start: 2024-03-01, end: 2025-01-01, column: paid, late_days: 1, except: [2024-12-25]}
timezone: Europe/Oslo
schedule: 0 6 * * 1-5
freshness: {sla_hours: 2.5, measured_by: max(paid), available_by: "09:00", target: 99%}
volume: {min_rows: 0, max_rows: 10, max_deviation: 20%, baseline: 2, max_shrink: 10%}
""",
    """source: {path: "in/{id}/{year}{month}{day}.csv", format: csv, encoding: cp1252, delimiter: ";", decimal: ","}
partition: {grain: daily, start: 2024-03-01, days: [mon], by: {id: [a, b]}, owed_from: {b: 2024-04-01}}
""",
    """source:
  path: s3://bucket/in/*
  null_values: [NULL]
  sheet: Data
  header: 2
  footer: 1
  limits: {field_bytes: 99, columns: 9, nesting: 9, unpacked_bytes: 999}
serve_to: [{connection: bi, table: a.b, audience: team}, {catalog: lake, table: a.c}]
audiences: {team: {columns: [id, n], masks: {id: hash}, allow: [n], rows: n > 0, key: KEY}}
""",
    """source:
  connection: db
  query: SELECT * FROM t WHERE paid > $cursor
  cursor: {column: paid, start: 2024-01-01, lookback_seconds: 9}
delivery: {mode: merge, key: [id], sequence: paid, delete_when: n = 0, on_refusal: skip}
""",
    """source: {connection: k, topic: t, batch: {seconds: 1, records: 9}, registry: r, dead_letter: d}
delivery: {mode: append}
""",
    """source: {connection: k, topic: t, envelope: debezium}
delivery: {mode: append}
""",
    """source: {sql: SELECT * FROM orders}
partition: {grain: hourly, start: "2024-03-01-00:00", serve: latest}
""",
    """rules:
  - {id: a, assert: n > 0, where: id <> '', severity: waivable, tolerance: 1%, warn_until: 2024-05-01, owner: a}
  - {id: b, unique: [id, n], scope: table, description: Why.}
  - {id: c, references: {columns: [id], dataset: lands, to: [code], except: [XX]}}
""",
    """consumers: [{name: board}]
rules:
  - {id: a, metric: SELECT sum(n) FROM batch, minimum: 1, maximum: SELECT 9, consumer: board}
  - {id: b, metric: SELECT 1, equals: 1}
  - {id: c, violations: SELECT id FROM batch}
""",
    """rules:
  - {id: a, distribution: {column: id, max_shift: 5%, baseline: 2}}
  - {id: b, reconcile: {query: SELECT count(*) FROM batch, engines: [duckdb, datafusion]}}
  - {id: c, prose: Be right.}
  - {id: d, unsupported: A macro.}
""",
    """include: [library.yaml]
rules: [{id: a, use: known, with: {column: id, allowed: [x, y]}}]
""",
]
SCHEMAS = [
    r"""- {name: id, type: string, required: true, unique: true, pattern: 'P\d+', aliases: [No], max_length: 9}
- {name: land, type: string, enum: [NO, SE], severity: {enum: warn}, references: lands.code, classification: personal}
""",
    """- {name: sum, type: "decimal(9,2)", minimum: 0.10, maximum: 1e3, round: true, coerce: true, position: 1}
- {name: day, type: date, format: "%d/%m/%Y", minimum: 2024-01-01, deprecated: true}
- {name: raw, type: fixed(4), format: hex}
""",
    """- {name: label, type: object, required_keys: [a]}
- {name: tags, type: map, keys: string, values: {type: number, minimum: 0}}
- {name: lines, type: list, min_length: 1, items: {type: struct, fields: [{name: q, type: uuid, required: true}]}}
""",
]
LIBRARY = """library: shared
columns: {money: {type: "decimal(12,2)", minimum: 0}, price: {use: money, required: true}}
rules: {known: {assert: "{column} IN ('{allowed}')"}}
"""
NATIVE = [
    *(HEAD + ID + body for body in BODIES),
    *(f"{HEAD}schema:\n{schema}" for schema in SCHEMAS),
    "name: t\nowner: {team: a, oncall: b, email: a@example.org}\ninclude: a.yaml\nschema: [&c {name: p, use: price}]\n",
]
#: Only its entries are used: it cannot load, since no file of Python rules is set.
PYTHON_RULE = HEAD + ID + "rules: [{id: a, python: f, columns: [id], code: '0123'}]\n"
FOREIGN = [
    """contract:
  name: t
  stage: a
  produces: b, c
  fields: {id: {type: string, pattern: "^T-", unique: true}, n: {type: integer, min: 1, nullable: true}}
  invariants: [{name: small, assert: n < 100, severity: warning}]
  row_count: {min: 0, max: 2}
""",
    """table_uri: s3://lake/shop/t
schema: {fields: [{name: id, type: long, required: true}, {name: tags, type: "map<string, list<decimal(9,2)>>"}]}
freshness: {max_staleness_seconds: 1800, severity: medium}
volume: {max_deviation_fraction: 0.07}
cross_engine_check: {query: SELECT count(*) FROM shop.t, engines: [duckdb, datafusion], tolerance: 0.001}
""",
    """apiVersion: v3.1.0
kind: DataContract
id: t
version: 1.0.0
status: active
team: {name: a, members: [{username: b, role: owner}]}
slaProperties: [{property: latency, value: 4, unit: h, element: t.paid}]
schema:
  - name: t
    quality:
      - {metric: rowCount, mustBeBetween: [1, 9]}
      - {metric: duplicateValues, mustBe: 0, arguments: {properties: [id]}}
    relationships: [{from: t.id, to: other.id}]
    properties:
      - name: id
        logicalType: string
        primaryKey: true
        logicalTypeOptions: {pattern: "^a", format: email, minLength: 1}
        quality: [{metric: invalidValues, mustBeLessThan: 1, unit: percent, arguments: {validValues: [a]}}]
      - {name: n, logicalType: number, physicalType: "decimal(9,2)", logicalTypeOptions: {exclusiveMinimum: 0}}
      - {name: paid, logicalType: timestamp, quality: [{metric: nullValues, mustBe: 0, severity: warning}]}
""",
    """sources:
  - name: shop
    meta: {owner: a}
    tables:
      - name: t
        loaded_at_field: paid
        freshness: {error_after: {count: 2, period: hour}}
        data_tests: [{dbt_utils.expression_is_true: {expression: n > 0, config: {severity: warn, where: n < 9}}}]
        columns:
          - {name: id, data_type: varchar(9), tests: [unique, {relationships: {to: "ref('other')", field: id}}]}
          - name: n
            data_type: int
            tests: [{accepted_values: {values: [1], quote: false}}, {dbt_utils.accepted_range: {min_value: 0}}]
          - {name: paid, data_type: timestamp, constraints: [{type: not_null}]}
""",
]
WORDS = [*VALUES, *"{}[]:,-#&*!|>%@`'\"\\?\r", "<<: ", "&a ", "*a", "!!binary ", "---\n", "\n  ", '"\\ud800"', '"\\0"']
ENTRIES = [
    *VALUES,
    None,
    [],
    {},
    [[]],
    {"a": "b"},
    ["id", "id"],
    "\0",
    "x" * 300,
    "a/" * 600,
    "id",
    "n",
    "paid",
    "a.b",
    "..",
    "*",
]
ENTRIES += [
    "100%",
    "1e999%",
    "nan%",
    "inf",
    "(",
    "'",
    "[",
    "{",
    "{partition}",
    "${X}",
    "%",
    "%Y%Y",
    "s3://[",
    "a{9}{999}",
]
ENTRIES += ["SELECT", "SELECT 1; SELECT 2", "(" * 300 + "1" + ")" * 300, "1" + "+1" * 400, "0001-01-01", "9999-12-31"]
ENTRIES += ["list", "map", "struct", "time", "boolean", "binary", "timestamp_local", "decimal(38,38)", "list<" * 400]
ENTRIES += ["weekly", "monthly", "append", "merge", "quarantine", "spark", "rot13", "utf-16", "*/0 * * * *", "false"]
TREES = [yaml.load(text, yaml.BaseLoader) for text in (*NATIVE, PYTHON_RULE, *FOREIGN)]


def load(data):
    file = Path("fuzzed.yaml")
    return load_file(file, read=lambda path: decode_text(data, path) if path == file else LIBRARY)


def seeds():
    yield from (text.encode() for text in (*NATIVE, *FOREIGN))
    for text in (NATIVE[1], NATIVE[8], NATIVE[9], *NATIVE[-4:-1]):
        yield from (export(load(text.encode())["t"], dialect)[0].encode() for dialect in ("odcs", "dbt"))


def mutate(data, chance, mutate_bytes):
    if chance.random() < 0.8:
        with suppress(yaml.YAMLError, ValueError, RecursionError):
            tree = yaml.load(data, yaml.CBaseLoader)
            mutate_tree(tree, chance, ENTRIES, chance.choice([tree, chance.choice(TREES)]))
            return yaml.dump(tree, Dumper=yaml.CSafeDumper, sort_keys=False).encode()
    return mutate_text(data, chance, mutate_bytes, WORDS)


def check(data):
    try:
        results = load(data).values()
    except ContractError as error:
        results = [error]
    for result in results:
        if isinstance(result, ContractError):
            assert str(result).encode()
        else:
            # The ledger stores this document, and must be able to read it again.
            assert Contract.model_validate(result.document()).document() == result.document()
    return not any(isinstance(result, ContractError) for result in results)
