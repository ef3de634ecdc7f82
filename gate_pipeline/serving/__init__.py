"""What consumers read: the Delta table and the DuckDB view, both derived from the ledger."""
