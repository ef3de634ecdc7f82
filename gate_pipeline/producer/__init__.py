"""`gate check` and `gate infer`, which need no store."""
