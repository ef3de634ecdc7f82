"""What Dagster shows of a dataset: `expected.py` reads it from the ledger, and `refresh.py` makes Dagster agree."""
