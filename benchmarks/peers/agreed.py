"""What payments.yaml asks, for the peers. Each takes a file, and prints the counts of the rules that failed."""

import json
from collections.abc import Iterable
from typing import Any

TYPES = {
    "payment_id": "VARCHAR",
    "order_id": "BIGINT",
    "customer_id": "VARCHAR",
    "amount": "DECIMAL(12,2)",
    "currency": "VARCHAR",
    "status": "VARCHAR",
    "country": "VARCHAR",
    "created_at": "TIMESTAMPTZ",
    "settled_at": "TIMESTAMPTZ",
    "note": "VARCHAR",
}
OPTIONAL = ("settled_at", "note")
PATTERNS = {"payment_id": "^P[0-9]{12}$", "customer_id": "^C[0-9]{7}$"}
ENUMS = {
    "currency": ["USD", "EUR", "GBP", "JPY", "CAD"],
    "status": ["settled", "pending", "failed", "refunded"],
    "country": ["US", "GB", "DE", "FR", "IN", "BR", "CA", "JP", "AU", "NL", "SE", "MX"],
}
MIN_AMOUNT, MAX_AMOUNT = "0.01", "999999.99"


def duckdb_source(path: str) -> str:
    quoted = "'" + path.replace("'", "''") + "'"
    return f"read_csv({quoted}, header = true, types = {TYPES})" if path.endswith(".csv") else f"read_parquet({quoted})"


def polars_types() -> dict[str, Any]:
    import polars as pl

    same = {"BIGINT": pl.Int64, "DECIMAL(12,2)": pl.Decimal(12, 2), "TIMESTAMPTZ": pl.Datetime("us", "UTC")}
    return {name: same.get(kind, pl.String) for name, kind in TYPES.items()}


def scan_polars(path: str) -> Any:
    import polars as pl

    if path.endswith(".parquet"):
        return pl.scan_parquet(path)
    return pl.scan_csv(path, infer_schema=False, schema_overrides=polars_types())


def print_counts(counts: Iterable[int]) -> None:
    print(json.dumps(sorted(int(count) for count in counts if count)))
