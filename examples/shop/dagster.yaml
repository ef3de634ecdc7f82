telemetry:
  enabled: false
# Only one process at a time can open the DuckDB warehouse.
concurrency:
  runs:
    max_concurrent_runs: 1
