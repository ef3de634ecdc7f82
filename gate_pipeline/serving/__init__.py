"""What consumers read: Delta tables with their views, and tables in PostgreSQL and Iceberg. All follow the ledger."""
