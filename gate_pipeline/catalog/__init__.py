"""Contracts from files: loading, validation, lint and other dialects."""
