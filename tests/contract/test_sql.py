import pytest

from gate_pipeline.contract import sql
from gate_pipeline.engines.duckdb import DuckDB, EngineError

REFUSED = {
    "read-only": [
        "DELETE FROM batch",
        "SELECT 1; SELECT 2",
        "COPY batch TO 'out.csv'",
        "ATTACH 'other.db'",
        "LOAD json",
        "SET threads = 1",
        "PRAGMA version",
        "DESCRIBE batch",
        "WITH gone AS (DELETE FROM batch RETURNING *) SELECT * FROM gone",
    ],
    "cannot be read": ["FROM 'a.csv'", "FROM information_schema.tables", "FROM __gate_rows"],
    "not allowed": [
        "FROM read_csv('a.csv')",
        "SELECT (SELECT count(*) FROM glob('*'))",
        "FROM query('SELECT 1')",
        "SELECT current_setting('temp_directory')",
        "SELECT getenv('HOME')",
    ],
    "clock": ["SELECT now()", "SELECT current_date", "SELECT CURRENT_TIMESTAMP", "SELECT age(d) FROM batch"],
    "random": ["SELECT random()", "SELECT uuid()", "FROM batch USING SAMPLE 1"],
    "There is no parameter": ["SELECT $1", "SELECT ?"],
    "not valid SQL": ["SELEC 1 FROM", "SELECT 1) UNION (SELECT 2"],
}


@pytest.mark.parametrize(("message", "text"), [(key, text) for key, texts in REFUSED.items() for text in texts])
def test_sql_that_does_more_than_read_data_is_refused(message, text):
    with pytest.raises(sql.SqlError, match=message):
        sql.query(text)


@pytest.mark.parametrize("text", ["true) OR (true", "true FROM batch", "true, false", "true UNION SELECT false"])
def test_a_condition_cannot_leave_its_place(text):
    with pytest.raises(sql.SqlError):
        sql.expression(text)


@pytest.mark.parametrize(
    ("text", "tables"),
    [
        ("SELECT 'now()' FROM Batch JOIN customers USING (id);", {"batch", "customers"}),
        ("WITH a AS (FROM batch) FROM a -- remark", {"batch"}),
        ("FROM batch WHERE a = ';--'", {"batch"}),
        ("FROM batch WHERE a = ';--'; -- remark", {"batch"}),
        ("WITH a AS (FROM a) FROM a", {"a"}),
        ("SELECT (WITH a AS (SELECT 1) FROM a) FROM a", {"a"}),
        ("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3) FROM r", set()),
    ],
)
def test_the_tables_read_are_known(text, tables):
    assert sql.query(text).tables == tables


def test_parameters_are_filled_in_only_where_they_are_parameters():
    statement = sql.query("SELECT 'blåbær $partition', $partition, $PARTITION -- $now")
    with DuckDB([]) as engine:
        assert engine.rows(statement.render({"partition": "it's"})) == [("blåbær $partition", "it's", "it's")]


def test_the_engine_is_confined_even_without_the_parser(project):
    inside, outside = project.write("in/a.csv", "a\n1\n"), project.write("inside.csv", "a\n2\n")
    with DuckDB([inside.parent]) as engine:
        assert engine.rows(f"FROM '{inside}'") == [(1,)]
        for statement in (f"FROM '{outside}'", f"FROM '{inside.parent}/../inside.csv'", "SET threads = 1"):
            with pytest.raises(EngineError, match=r"Permission|locked"):
                engine.rows(statement)
