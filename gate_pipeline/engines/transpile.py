"""A reconcile query in another engine's dialect. Only its spelling changes: that engine computes all of it."""

from gate_pipeline.engines.duckdb import EngineError


def transpiled(select: str, dialect: str, source: str, dataset: str) -> str:
    """`source` is the candidate's rows in that dialect, which the query reads as `batch` or by the dataset's name."""
    try:
        import sqlglot
        from sqlglot import exp
    except ImportError:
        raise EngineError(f"sqlglot is missing. Install it: pip install 'gate-pipeline[{dialect}]'") from None
    try:
        tree = sqlglot.parse_one(select, "duckdb")
        # DuckDB's parser checked the query, but this one decides what is sent, and might read it differently.
        known = {"batch", dataset, *(each.alias.lower() for each in tree.find_all(exp.CTE))}
        tables = (not each.db and each.name.lower() in known for each in tree.find_all(exp.Table))
        if tree.find(exp.Anonymous, exp.Command) or not all(tables):
            raise EngineError("the query could not be translated. Write it more plainly")
        for cast in tree.find_all(exp.Cast) if dialect == "trino" else ():
            _keep_microseconds(cast)
        text = tree.sql(dialect, identify=True, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.SqlglotError as error:
        raise EngineError(f"the query could not be translated: {str(error).splitlines()[0]}") from None
    batch, own = (exp.to_identifier(name, True).sql(dialect) for name in ("batch", dataset))
    return f"WITH {batch} AS ({source}), {own} AS (SELECT * FROM {batch}) {text}"


def _keep_microseconds(cast: object) -> None:
    """A TIMESTAMP with no precision is rounded to milliseconds by Trino."""
    from sqlglot import exp

    assert isinstance(cast, exp.Cast)
    if cast.to.is_type("timestamp", "timestampntz", "timestamptz") and not cast.to.expressions:
        cast.to.set("expressions", [exp.DataTypeParam(this=exp.Literal.number(6))])
