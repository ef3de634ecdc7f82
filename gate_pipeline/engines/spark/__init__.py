"""Spark as an engine. Nothing here imports pyspark until a session is wanted."""
