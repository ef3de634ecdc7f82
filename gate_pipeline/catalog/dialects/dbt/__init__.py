"""dbt's schema.yml: models, seeds, snapshots and source tables."""
