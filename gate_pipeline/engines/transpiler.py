"""A reconcile query in another engine's dialect. Only its spelling changes: that engine computes all of it."""

from gate_pipeline.engines.duckdb import EngineError


def transpile(select: str, dialect: str, source: str, dataset: str) -> str:
    """Transpile a query. `source` selects the candidate's rows, which it reads as `batch` or by the dataset's name."""
    try:
        import sqlglot
        from sqlglot import exp
    except ImportError:
        raise EngineError(f"sqlglot is missing. Install it: pip install 'gate-pipeline[{dialect}]'") from None
    try:
        tree = sqlglot.parse_one(select, "duckdb")
        # DuckDB's parser checked the query, but this one decides what is sent, and might read it differently.
        known = {"batch", dataset, *(cte.alias.lower() for cte in tree.find_all(exp.CTE))}
        tables = (not table.db and table.name.lower() in known for table in tree.find_all(exp.Table))
        if tree.find(exp.Anonymous, exp.Command) or not all(tables):
            raise EngineError("the query could not be translated. Write it more plainly")
        if dialect == "trino":  # Trino rounds a TIMESTAMP with no precision to milliseconds.
            for cast in tree.find_all(exp.Cast):
                if cast.to.is_type("timestamp", "timestampntz", "timestamptz") and not cast.to.expressions:
                    cast.to.set("expressions", [exp.DataTypeParam(this=exp.Literal.number(6))])
        text = tree.sql(dialect, identify=True, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.SqlglotError as error:
        raise EngineError(f"the query could not be translated: {str(error).splitlines()[0]}") from None
    batch, table_name = (exp.to_identifier(name, True).sql(dialect) for name in ("batch", dataset))
    return f"WITH {batch} AS ({source}), {table_name} AS (SELECT * FROM {batch}) {text}"
