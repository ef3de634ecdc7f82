"""No tool at all: one hand-written query, with counts only and DuckDB's own lenient typing."""

import sys

import duckdb
from agreed import ENUMS, LEAST, MOST, OPTIONAL, PATTERNS, TYPES, in_duckdb, tell

broken = [
    *(f"{name} IS NULL" for name in TYPES if name not in OPTIONAL),
    *(f"NOT regexp_matches({name}, '{pattern}')" for name, pattern in PATTERNS.items()),
    *(f"{name} NOT IN {tuple(values)}" for name, values in ENUMS.items()),
    f"amount < {LEAST} OR amount > {MOST}",
    "settled_at IS NULL AND status = 'settled'",
    "settled_at < created_at",
]
counts = [*(f"count_if({each})" for each in broken), "count(payment_id) - count(DISTINCT payment_id)", "count(*) = 0"]
connection = duckdb.connect()
connection.execute("SET enable_progress_bar = false")
tell(connection.execute(f"SELECT {', '.join(counts)} FROM {in_duckdb(sys.argv[1])}").fetchall()[0])
