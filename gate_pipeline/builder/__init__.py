"""A delivery to the Parquet files of a generation."""
