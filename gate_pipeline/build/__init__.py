"""A delivery to a generation; and `check`, which needs no store."""
