"""The Open Data Contract Standard, 3.0 to 3.2."""

from gate_pipeline.catalog.dialects.odcs.objects import datasets

__all__ = ["datasets"]
