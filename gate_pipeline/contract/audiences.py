"""What each audience is served: its columns as they are after masking, and what makes that definition valid."""

import re
from collections.abc import Iterator

from gate_pipeline.contract import checks, sql
from gate_pipeline.contract.document import Where
from gate_pipeline.contract.model import Column, Contract
from gate_pipeline.contract.rule_validation import check_sql
from gate_pipeline.errors import did_you_mean
from gate_pipeline.files.digests import digest


def table_name(contract: Contract, audience: str) -> str:
    return f"{contract.dataset}__{audience.replace('-', '_')}"


def as_served(contract: Contract, audience: str) -> Contract:
    """The contract with just the audience's columns. A masked value is text, whatever it was."""
    chosen, declared = contract.audiences[audience], {column.name: column for column in contract.columns}
    columns = (Column(name=name, type="string") if name in chosen.masks else declared[name] for name in chosen.columns)
    return contract.model_copy(update={"columns": tuple(columns), "audiences": {}})


def audience_fingerprint(contract: Contract, audience: str) -> str:
    """Changes whenever the same rows would be served to the audience differently."""
    shaping = contract.audiences[audience].model_dump(mode="json", exclude={"allow"}, exclude_defaults=True)
    return digest(shaping)[:12]


def audience_problems(contract: Contract) -> Iterator[tuple[Where, str]]:
    declared, tables = {column.name: column for column in contract.columns}, set()
    for name, audience in contract.audiences.items():
        where: Where = ("audiences", name)
        if not re.fullmatch(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*", name) or len(name) > 60:
            yield where, f"'{name}' becomes part of a table's name: use lower-case letters, digits, _ and -."
        elif table_name(contract, name) in tables:
            yield where, f"Two audiences would be served as {table_name(contract, name)}. Rename one."
        tables.add(table_name(contract, name))
        if len(set(audience.columns)) < len(audience.columns):
            yield (*where, "columns"), "A column is listed twice."
        for column in audience.columns:
            if column not in declared:
                yield (*where, "columns"), f"There is no column '{column}'.{did_you_mean(column, declared)}"
            elif declared[column].classified and column not in (*audience.masks, *audience.allow):
                yield (*where, "columns"), f"'{column}' is classified. Give it a mask, or list it under 'allow'."
        for key, listed in (("masks", audience.masks), ("allow", audience.allow)):
            for column in listed:
                if column not in audience.columns:
                    yield (*where, key), f"'{column}' is not among its columns.{did_you_mean(column, audience.columns)}"
        for column in sorted(set(audience.allow) & set(audience.masks)):
            yield (*where, "allow"), f"'{column}' is both masked and allowed as it is. Keep one."
        try:
            if audience.rows and ((rows := sql.expression(audience.rows)).tables or rows.parameters):
                raise sql.SqlError("'rows' may read only the row's own columns.")
            check_sql(contract, checks.Filtered(audience.rows), {})
        except sql.SqlError as error:
            yield (*where, "rows"), str(error)
