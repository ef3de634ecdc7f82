"""Lineage against DuckDB itself: no column that it clears may hold the secret."""

import duckdb
import pytest

from gate_pipeline.audit.lineage import NO_SOURCES, Output, Relation, trace
from gate_pipeline.contract import sql

COLUMNS = {
    "id": "'7'",
    "name": "'plain'",
    "who": "'hush'",
    "profile": """CAST('{"name": "hush"}' AS JSON)""",
    "nest": "{'name': 'hush', 'id': 'hush'}",
    "tags": "['hush']",
}
BATCH = Relation(
    tuple(Output(name, frozenset({name}) if "hush" in value else NO_SOURCES) for name, value in COLUMNS.items())
)

# Each with whether its columns are shown (.) or masked (x).
EXACT = {
    "FROM batch": "..xxxx",
    "SELECT id, upper(name), count(who), count(*) FILTER (who = 'a') FROM batch WHERE who > '' GROUP BY ALL": "....",
    "SELECT who AS name, id AS who FROM batch": "x.",
    "SELECT who AS id, id FROM batch": "x.",
    "SELECT max(who) AS id, id FROM batch GROUP BY ALL": "x.",
    "SELECT who AS w, w || id, id FROM batch": "xx.",
    "SELECT b.id, b.who, b, b.to_json(), who.lower(), name.lower(), [id] FROM batch b": ".xxxx..",
    "SELECT nest.name, profile.name, profile->>'name', profile->'name', batch.nest.id FROM batch": "xxxxx",
    "SELECT * EXCLUDE (profile, nest, tags) REPLACE (who AS id) FROM batch": "x.x",
    "SELECT id, name FROM batch b(name, who, id)": "x.",
    "WITH c(a, b) AS (SELECT who, id FROM batch), d AS (FROM c) SELECT b, a FROM d": ".x",
    "WITH batch AS (SELECT who AS id, id AS who FROM batch) FROM batch": "x.",
    'WITH "aé" AS (SELECT who FROM batch), "aÉ" AS (SELECT id AS who FROM batch) FROM "aé"': "x",
    "SELECT id, name FROM batch UNION ALL SELECT name, who FROM batch": ".x",
    "SELECT name, j.value, b.id FROM batch b, json_each(profile) j": ".x.",
    "SELECT name, u FROM batch, unnest(tags) t(u)": ".x",
    "SELECT name, v FROM batch, (VALUES (who)) t(v)": ".x",
    "SELECT name, v FROM batch, LATERAL (SELECT who AS v)": ".x",
    "FROM (SELECT id, name FROM batch) FULL JOIN (SELECT who AS id, id AS n FROM batch) USING (id)": "x..",
    "FROM (SELECT id, name FROM batch) NATURAL FULL JOIN (SELECT who AS id FROM batch)": "x.",
    "SELECT (SELECT max(who) FROM batch), (SELECT max(id) FROM batch), (SELECT who) FROM batch": "x.x",
    "SELECT list_transform([id], lambda x: x || name), list_transform(tags, lambda id: id) FROM batch": ".x",
    "SELECT lag(id, 1, who) OVER (), count(*) OVER (PARTITION BY who), CASE WHEN true THEN who END FROM batch": "x.x",
}
# Each gives the secret under a harmless name.
DISGUISED = [
    "SELECT #3 AS id FROM batch",
    "SELECT COLUMNS('who') AS id FROM batch",
    "SELECT row(*COLUMNS(*)) AS id FROM batch",
    "SELECT * RENAME (who AS id, id AS who) FROM batch",
    "SELECT * LIKE 'w%' FROM batch",
    "SELECT nest.* FROM batch",
    "SELECT unnest(nest), id AS n FROM batch",
    "SELECT name FROM (SELECT unnest(nest) FROM batch)",
    "SELECT id_1 FROM (SELECT id, who AS id, name AS id_1 FROM batch)",
    "SELECT * EXCLUDE (id) FROM (SELECT id, who AS id FROM batch)",
    'SELECT "upper(who)" FROM (SELECT upper(who) FROM batch)',
    "SELECT id, name FROM batch UNION ALL BY NAME SELECT name, who AS id FROM batch",
    "SELECT name FROM (SELECT who FROM batch) UNPIVOT (name FOR id IN (who))",
    "FROM (SELECT id, who FROM batch) PIVOT (max(who) FOR id IN ('7' AS name))",
    "WITH RECURSIVE r(id) AS (SELECT id FROM batch UNION SELECT who FROM r, batch) FROM r",
    "SELECT id FROM (SELECT id FROM batch) FULL JOIN (SELECT unnest(nest) FROM batch) USING (id)",
    "SELECT (SELECT id FROM (SELECT 1) SEMI JOIN batch ON true) FROM (SELECT who AS id FROM batch)",
    "SELECT (SELECT b.id FROM (SELECT 1 AS n) b) FROM (SELECT who AS id FROM batch) b",
    "SELECT memory.main.batch.who AS id FROM batch",
    "SELECT list_transform([1], lambda x: who) AS id FROM batch",
]


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute(f"CREATE TABLE batch AS SELECT {', '.join(f'{v} AS {k}' for k, v in COLUMNS.items())}")
        yield connection


def secret_and_masked(connection, query):
    result = connection.sql(query)
    secret = ["hush" in str(values).lower() for values in zip(*result.fetchall(), strict=True)]
    traced = trace(sql.query(query), {"batch": BATCH})
    return secret, [bool(sources) for sources in traced.sources_of(result.columns)]


@pytest.mark.parametrize(("query", "expected"), EXACT.items())
def test_each_column_is_followed_by_itself(connection, query, expected):
    secret, masked = secret_and_masked(connection, query)
    assert masked == secret == [mark == "x" for mark in expected]


@pytest.mark.parametrize("query", DISGUISED)
def test_no_disguise_clears_a_secret(connection, query):
    secret, masked = secret_and_masked(connection, query)
    assert any(secret)
    assert all(is_masked for is_secret, is_masked in zip(secret, masked, strict=True) if is_secret)


def test_a_form_that_is_not_understood_takes_only_what_its_tables_hold():
    clean = Relation((Output("id", NO_SOURCES),))
    assert trace(sql.query("SELECT COLUMNS(*), #1 FROM clean"), {"clean": clean}).sources == NO_SOURCES
    assert trace(sql.query("SELECT #1 FROM batch"), {"batch": BATCH}).sources == {"who", "profile", "nest", "tags"}
