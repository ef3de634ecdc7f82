"""No tool at all: one hand-written query, with counts only and DuckDB's own lenient typing."""

import sys

import duckdb
from agreed import ENUMS, MAX_AMOUNT, MIN_AMOUNT, OPTIONAL, PATTERNS, TYPES, duckdb_source, print_counts

broken = [
    *(f"{name} IS NULL" for name in TYPES if name not in OPTIONAL),
    *(f"NOT regexp_matches({name}, '{pattern}')" for name, pattern in PATTERNS.items()),
    *(f"{name} NOT IN {tuple(values)}" for name, values in ENUMS.items()),
    f"amount < {MIN_AMOUNT} OR amount > {MAX_AMOUNT}",
    "settled_at IS NULL AND status = 'settled'",
    "settled_at < created_at",
]
counts = [*(f"count_if({each})" for each in broken), "count(payment_id) - count(DISTINCT payment_id)", "count(*) = 0"]
connection = duckdb.connect()
connection.execute("SET enable_progress_bar = false")
print_counts(connection.execute(f"SELECT {', '.join(counts)} FROM {duckdb_source(sys.argv[1])}").fetchall()[0])
