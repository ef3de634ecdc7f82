"""Bytes to typed Arrow batches: one module per format."""
