"""One module per file format. Each has `read(source, table)`, which yields typed batches."""
