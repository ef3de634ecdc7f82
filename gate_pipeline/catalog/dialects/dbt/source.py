"""A contract's served tables as a dbt source. It has no tests: what is served has passed them."""

from gate_pipeline.catalog.dialects.dbt.spelling import column_entry, described, without_jinja
from gate_pipeline.catalog.dialects.output import Data
from gate_pipeline.contract.audiences import audience_contract, table_name
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import PARTITION_KEY, Contract
from gate_pipeline.contract.quoting import sql_type

#: The name of the source, and by default of its database.
SOURCE = "gate"
SCHEMA = "serving"


def to_dbt_source(contract: Contract) -> Data:
    audiences = [_table(table_name(contract, name), audience_contract(contract, name)) for name in contract.audiences]
    source = {
        "name": SOURCE,
        "database": _variable("gate_database", SOURCE),
        "schema": _variable("gate_schema", SCHEMA),
        "tables": [_table(contract.dataset, contract), *audiences],
    }
    return {"version": 2, "sources": [source]}


def _variable(name: str, default: str) -> str:
    return f'{{{{ var("{name}", "{default}") }}}}'


def _table(name: str, contract: Contract) -> Data:
    table: Data = {"name": name, **described(contract.description)}
    asset_key = [*map(without_jinja, contract.dagster.key_prefix), contract.dataset]
    table["config"] = {"meta": {"owner": without_jinja(contract.owner.team), "dagster": {"asset_key": asset_key}}}
    added = [Column(name=PARTITION_KEY, type="string")] if contract.partition else []
    table["columns"] = [_column(column) for column in (*contract.columns, *added)]
    return table


def _column(column: Column) -> Data:
    entry = column_entry(column, sql_type(column))
    if column.classification:
        pii = {"pii": True} if column.classification == "personal" else {}
        entry["config"] = {"meta": {"classification": without_jinja(column.classification), **pii}}
    return entry
