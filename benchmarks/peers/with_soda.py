"""Soda Core on an existing DuckDB connection: CSV is loaded once, and Parquet is read in place."""

import json
import sys
import tempfile
from typing import Any

import duckdb
from agreed import ENUMS, MAX_AMOUNT, MIN_AMOUNT, OPTIONAL, PATTERNS, TYPES, duckdb_source, print_counts
from soda_core.contracts import verify_contract_locally
from soda_duckdb import DuckDBDataSource

_TYPES: dict[str, dict[str, Any]] = {
    "DECIMAL(12,2)": {"data_type": "decimal", "numeric_precision": 12, "numeric_scale": 2},
    "TIMESTAMPTZ": {"data_type": "timestamp with time zone"},
}


def column(name: str) -> dict[str, Any]:
    checks: list[dict[str, Any]] = [] if name in OPTIONAL else [{"missing": None}]
    if name == "payment_id":
        checks.append({"duplicate": None})
    if name == "amount":
        checks.append({"invalid": {"valid_min": float(MIN_AMOUNT), "valid_max": float(MAX_AMOUNT)}})
    if name in PATTERNS:
        checks.append({"invalid": {"valid_format": {"name": name, "regex": PATTERNS[name]}}})
    if name in ENUMS:
        checks.append({"invalid": {"valid_values": ENUMS[name]}})
    typed = _TYPES.get(TYPES[name], {"data_type": TYPES[name].lower()})
    return {"name": name, **typed, **({"checks": checks} if checks else {})}


failing = {"unsettled": "settled_at IS NULL AND status = 'settled'", "early": "settled_at < created_at"}
contract = {
    "dataset": "bench/main/payments",
    "columns": [column(name) for name in TYPES],
    "checks": [
        {"schema": None},
        {"row_count": {"threshold": {"must_be_greater_than": 0}}},
        *({"failed_rows": {"qualifier": name, "expression": each}} for name, each in failing.items()),
    ],
}
path, connection = sys.argv[1], duckdb.connect()
connection.execute("SET enable_progress_bar = false")
connection.execute(f"CREATE {'TABLE' if path.endswith('.csv') else 'VIEW'} payments AS FROM {duckdb_source(path)}")
with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
    json.dump(contract, file)
    file.flush()
    source = DuckDBDataSource.from_existing_cursor(connection, name="bench")
    result = verify_contract_locally(data_sources=[source], contract_file_path=file.name)
if result.has_errors:
    sys.exit(result.get_errors_str())
checked = [check for each in result.contract_verification_results for check in each.check_results]
print_counts(check.threshold_value or 1 for check in checked if check.outcome.name != "PASSED")
