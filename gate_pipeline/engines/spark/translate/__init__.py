"""DuckDB's SQL as Spark's, with the same results.

The translation starts from DuckDB's own parse tree and asks DuckDB for every type, so it guesses nothing. Spark scans,
joins, groups, sorts and compares. A function on single values that Spark computes differently (a regular expression,
a cast, a time zone) becomes a UDF: the executors hand its arguments to DuckDB, a batch at a time.
"""
