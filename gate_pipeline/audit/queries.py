"""Rules that are a query of the contract's own: `metric` and `violations`."""

from decimal import Decimal
from fractions import Fraction

from gate_pipeline.audit.masking import MASK, shown
from gate_pipeline.audit.measurement import Finding, NoResult, Sample, errored, passed, skipped, verdict
from gate_pipeline.audit.scene import Scene
from gate_pipeline.audit.volume import EMPTY
from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.model import PARTITION_KEY, Column
from gate_pipeline.contract.rules import Rule, counted
from gate_pipeline.contract.scalars import allowed, is_number
from gate_pipeline.contract.types import NUMERIC

#: The rows that the last `violations` query returned.
VIOLATIONS = "__gate_violations"


def classified_read(scene: Scene, statement: sql.Sql) -> list[Column]:
    """The classified columns, of any table, whose values the statement could return."""
    contracts = filter(None, map(scene.contract_of, statement.tables or {"batch"}))
    columns = [column for contract in contracts for column in contract.columns]
    # Naming a table, or its alias, as a value returns its whole row.
    tables = {node.get("alias") or node.get("table_name") for node in sql.walk(statement.node) if "class" not in node}
    whole = statement.has_star or any(
        len(node.get("column_names", ())) == 1 and node["column_names"][0] in tables
        for node in sql.walk(statement.node)
    )
    renamed = any(node.get("column_name_alias") for node in sql.walk(statement.node))
    return [c for c in columns if c.classified and (whole or renamed or c.name.lower() in statement.names)]


def hidden_outputs(scene: Scene, statement: sql.Sql, outputs: list[str]) -> set[str]:
    """If the query reads a classified column, every output but those that plainly are another column."""
    if not classified_read(scene, statement):
        return set()
    nodes = list(sql.walk(statement.node))
    if any(
        node.get(key)
        for node in nodes
        for key in ("setop_type", "column_name_alias", "aliases", "replace_list", "rename_list", "pivots")
    ):
        return set(outputs)
    columns = [c for contract in filter(None, map(scene.contract_of, statement.tables)) for c in contract.columns]
    plain = {PARTITION_KEY} | {column.name.lower() for column in columns}
    plain -= {column.name.lower() for column in columns if column.classified}
    plain -= {node["alias"].lower() for node in nodes if node.get("alias")}
    return {name for name in outputs if name.lower() not in plain}


def metric(scene: Scene, rule: Rule) -> Finding:
    check = rule.check
    assert isinstance(check, checks.Metric)
    hidden = any(c.kind in NUMERIC for each in check.statements() for c in classified_read(scene, each))
    value = _number(scene, check.query, "the metric")
    faults, held = [], []
    for name, text in check.bounds:
        bound = Decimal(text) if is_number(text) else _number(scene, text, f"'{name}'")
        gap, slack = Fraction(value) - Fraction(bound), allowed(rule.tolerance, abs(Fraction(bound)))
        limit = MASK if hidden else f"{bound:f}"
        by = "" if hidden else f" by {abs(value - bound):f}"
        if (name != "maximum" and gap < -slack) or (name != "minimum" and gap > slack):
            faults.append(f"{'below' if gap < 0 else 'above'} the {name.replace('equals', 'expected')} {limit}{by}")
        else:
            held.append(f"{name} {limit}")
    found = MASK if hidden else f"{value:f}"
    message = f"{found}, {' and '.join(faults)}" if faults else f"{found} ({', '.join(held)})"
    return verdict(not faults, message, "Find the rows that were lost, repeated or changed.", found)


def _number(scene: Scene, text: str, what: str) -> Decimal:
    statement = sql.query(text)
    select = scene.render(statement)
    scene.require_whole_for(statement)
    rows = scene.engine.rows(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {select} LIMIT 2")
    if len(rows) > 1 or (rows and len(rows[0]) > 1):
        raise NoResult(errored(f"{what} must be one number, but its query gave several"))
    found = rows[0][0] if rows else None
    if found is None and scene.empty_and_allowed and "control" not in statement.tables:
        raise NoResult(skipped(EMPTY))
    if found is None:
        raise NoResult(errored(f"{what} is null", "If null should count as zero, say so with coalesce()."))
    if not is_number(found):
        raise NoResult(errored(f"{what} is not a finite number"))
    return Decimal(found)


def violations(scene: Scene, rule: Rule) -> Finding:
    check = rule.check
    assert isinstance(check, checks.Violations)
    statement = sql.query(check.query)
    select = scene.render(statement)
    scene.require_whole_for(statement)
    scene.engine.keep(VIOLATIONS, f"SELECT * FROM {select}")
    [(found,)] = scene.engine.rows(f"SELECT count(*) FROM {VIOLATIONS}")
    if not found:
        return passed("the query returned no rows")
    texts = f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {VIOLATIONS}"
    sample = scene.engine.table(f"{texts} ORDER BY ALL LIMIT {scene.contract.samples}")
    hidden = hidden_outputs(scene, statement, sample.column_names)
    tolerated = found <= allowed(rule.tolerance, scene.manifest.rows.accepted)
    side = f", {'within' if tolerated else 'over'} the tolerance of {rule.tolerance}" if rule.tolerance else ""
    return Finding(
        status="passed" if tolerated else "failed",
        message=f"the query returned {counted(found, 'row')}{side}",
        fix=f"Correct the data, or agree on the change with {rule.consumer or rule.owner}.",
        failed_rows=found,
        samples=tuple(
            Sample(values={name: shown(value, name in hidden) for name, value in row.items()})
            for row in sample.to_pylist()
        ),
    )
