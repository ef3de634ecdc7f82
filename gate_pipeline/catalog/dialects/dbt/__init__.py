"""dbt's schema.yml: models, seeds, snapshots and source tables."""

from gate_pipeline.catalog.dialects.dbt.models import datasets

__all__ = ["datasets"]
