"""A reconcile query in another engine's dialect. Only its spelling changes: that engine computes all of it."""

import string
from typing import Any

from gate_pipeline.engines.duckdb import EngineError
from gate_pipeline.engines.servers import require_client

_UPPER_CASE = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)


def transpile(select: str, dialect: str, source: str, dataset: str) -> str:
    """Transpile a query. `source` selects the candidate's rows, which it reads as `batch` or by the dataset's name."""
    with require_client(dialect):
        import sqlglot
        from sqlglot import exp
    try:
        tree = sqlglot.parse_one(select, "duckdb")
        # DuckDB's parser checked the query, but this one decides what is sent, and might read it differently.
        known = {"batch", dataset, *(cte.alias.lower() for cte in tree.find_all(exp.CTE))}
        tables = (not table.db and table.name.lower() in known for table in tree.find_all(exp.Table))
        if tree.find(exp.Anonymous, exp.Command) or not all(tables):
            raise EngineError("the query could not be translated. Write it more plainly")
        for respell in _RESPELLINGS.get(dialect, ()):
            for node in reversed(list(tree.walk())):  # Children first, since a new parent may copy them.
                respell(node, exp)
        text = tree.sql(dialect, identify=True, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.errors.SqlglotError as error:
        raise EngineError(f"the query could not be translated: {str(error).splitlines()[0]}") from None
    names = map(snowflake_name if dialect == "snowflake" else str, ("batch", dataset))
    batch, table_name = (exp.to_identifier(name, True).sql(dialect) for name in names)
    return f"WITH {batch} AS ({source}), {table_name} AS (SELECT * FROM {batch}) {text}"


def snowflake_name(name: str) -> str:
    """The one spelling of a name. DuckDB ignores the case of A to Z even in quotes, and Snowflake does not."""
    return name.translate(_UPPER_CASE)


def _keep_microseconds(node: Any, exp: Any) -> None:
    """Trino rounds a TIMESTAMP with no precision to milliseconds."""
    is_timestamp = isinstance(node, exp.DataType) and node.is_type("timestamp", "timestampntz", "timestamptz")
    if is_timestamp and not node.expressions:
        node.set("expressions", [exp.DataTypeParam(this=exp.Literal.number(6))])


def _spell_truth_test(node: Any, exp: Any) -> None:
    """sqlglot writes `x IS TRUE` as `x`, which is null where the test is false."""
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Boolean):
        equal = exp.EQ(this=exp.cast(node.this, "boolean"), expression=node.expression)
        test = exp.Coalesce(this=equal, expressions=[exp.false()])
        node.replace(exp.paren(exp.not_(test)) if node.args.get("negate") else test)


def _spell_filter(node: Any, exp: Any) -> None:
    """sqlglot writes a filtered count as COUNT_IF, which ignores the counted column and is null for no rows."""
    if isinstance(node, exp.Filter):
        aggregate = node.this
        value = aggregate.this
        if isinstance(value, exp.Distinct):
            value = value.expressions[0]
        counts_rows = value is None or isinstance(value, exp.Star)
        filtered = exp.case().when(node.expression.this, exp.Literal.number(1) if counts_rows else value)
        if counts_rows:
            aggregate.set("this", filtered)
        else:
            value.replace(filtered)
        node.replace(aggregate)


def _divide_as_doubles(node: Any, exp: Any) -> None:
    """DuckDB's quotients and averages are doubles. Snowflake would round each to as few as six places."""
    if isinstance(node, exp.Div):
        node.set("this", exp.cast(node.this, "double"))
    elif isinstance(node, exp.Avg):
        total = exp.cast(exp.Sum(this=node.this.copy()), "double")
        count = exp.Nullif(this=exp.Count(this=node.this.copy()), expression=exp.Literal.number(0))
        node.replace(exp.paren(exp.Div(this=total, expression=count)))


def _spell_for_snowflake(node: Any, exp: Any) -> None:
    if isinstance(node, exp.Identifier):
        node.set("this", snowflake_name(node.name))
    elif isinstance(node, exp.DataType) and node.is_type("timestamptz"):
        # Only this type has its days and hours in the session's zone, as DuckDB's does.
        node.replace(exp.DataType.build("timestampltz"))
    elif isinstance(node, exp.Count) and node.this is None:
        node.set("this", exp.Star())


#: Where sqlglot's translation would silently mean something else. Each edits one node, and is given `sqlglot.exp`.
_RESPELLINGS = {
    "trino": (_keep_microseconds, _spell_truth_test),
    "snowflake": (_spell_truth_test, _spell_filter, _divide_as_doubles, _spell_for_snowflake),
}
