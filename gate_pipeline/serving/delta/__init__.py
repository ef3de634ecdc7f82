"""The target that every dataset has: a Delta Lake table in the store, with a DuckDB view beside it."""
