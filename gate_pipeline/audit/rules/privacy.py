"""Personal data in columns that nobody classified, or that nobody declared."""

from gate_pipeline.audit.context import AuditContext
from gate_pipeline.audit.exposure import inherited_columns
from gate_pipeline.audit.fast_paths import LOWEST_CARD, PERSONAL
from gate_pipeline.audit.predicates import batch_column
from gate_pipeline.audit.row_counts import count_rows
from gate_pipeline.audit.samples import row_samples
from gate_pipeline.common.redaction import CARD, EMAIL, IBAN, MASK, PHONE
from gate_pipeline.common.text import plural
from gate_pipeline.contract import checks
from gate_pipeline.contract.columns import Column
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.quoting import sql_value
from gate_pipeline.contract.rules import Rule
from gate_pipeline.contract.types import NESTED
from gate_pipeline.engines import relations
from gate_pipeline.engines.relations import PART, ROW, ROWS
from gate_pipeline.intake.shown_names import shown_names
from gate_pipeline.records.measurement import Finding, passed

#: The values found, kept for the export of failing rows.
FOUND_TABLE = "__gate_personal"
# DuckDB takes time that grows with the square of a query's expressions to plan it.
_COLUMNS_PER_QUERY = 250
_PERSONAL_SQL = sql_value(PERSONAL)
# A UUID, or the digits after a decimal point, now and then holds what passes for a card number.
_HARMLESS = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d\.\d{15,}"
_LUHN = """list_sum(list_transform(
    string_split(reverse(regexp_replace(m, '\\D', '', 'g')), ''),
    lambda d, i: (ascii(d) - 48) * (2 - i % 2) - CASE WHEN i % 2 = 0 AND d > '4' THEN 9 ELSE 0 END)) % 10 = 0"""
_MOD_97 = """list_reduce(
    list_transform(string_split(replace(m[5:] || m[:4], ' ', ''), ''),
                   lambda c: ascii(c) - CASE WHEN c < 'A' THEN 48 ELSE 55 END),
    lambda total, n: (total * CASE WHEN n < 10 THEN 10 ELSE 100 END + n) % 97) = 1"""


def nothing_personal(context: AuditContext, rule: Rule, check: checks.NothingPersonal) -> Finding:
    exempt = {name.lower() for name in check.except_}
    inherited = inherited_columns(context)
    searched = [column for column in searched_columns(context.contract, check) if column.name not in inherited]
    suspects = [
        f"SELECT {PART}, {ROW}, {sql_value(column.name)} AS name, CAST({batch_column(column.name)} AS VARCHAR) AS text"
        f" FROM {ROWS} AS batch WHERE {suspect_sql(column)}"
        for column in _with_suspects(context, searched)
    ]
    if undeclared := relations.cells_sql(context.candidate, lambda part: part.undeclared):
        others = "".join(f" AND lower(name) <> {sql_value(name)}" for name in sorted(exempt))
        suspects.append(
            f"SELECT {PART}, {ROW}, {_shown_name_sql(context)}, text FROM ({undeclared}) "
            f"WHERE regexp_matches(text, {_PERSONAL_SQL}){others}"
        )
    if not suspects:
        return passed("none found")
    context.engine.materialize(FOUND_TABLE, _confirm_sql(" UNION ALL ".join(suspects)))
    counts = context.engine.rows(f"SELECT name, kind, count(*) FROM {FOUND_TABLE} GROUP BY ALL ORDER BY 3 DESC, 1, 2")
    if not counts:
        return passed("none found")
    [(rows,)] = context.engine.rows(f"SELECT count(DISTINCT ({PART}, {ROW})) FROM {FOUND_TABLE}")
    select = f"SELECT {PART}, {ROW}, kind || ' in ' || name || ': {MASK}' FROM {FOUND_TABLE}"
    return Finding(
        status="failed",
        message=", ".join(f"{plural(count, kind)} in {name}" for name, kind, count in counts[:10]),
        fix="Stop sending it "
        "(or, in the contract, give the column classification: personal, or use privacy.except if it is harmless).",
        failed_rows=rows,
        tested_rows=context.manifest.rows.landed,
        samples=row_samples(context, select),
    )


def searched_columns(contract: Contract, check: checks.NothingPersonal) -> list[Column]:
    exempt = {name.lower() for name in check.except_}
    textual = {"string", "object", "integer", *NESTED}
    return [
        column
        for column in contract.columns
        if column.kind in textual and not (column.classified or column.enum or column.name.lower() in exempt)
    ]


def suspect_sql(column: Column) -> str:
    value = batch_column(column.name)
    if column.kind == "integer":
        return f"{value} BETWEEN {LOWEST_CARD} AND 6999999999999999"
    text = f"CAST({value} AS VARCHAR)"
    # Ordinary short ids are settled by these cheap tests, and never reach the pattern.
    cheap = (
        f"strlen({text}) >= 15 OR contains({text}, '@') OR (strlen({text}) >= 11"
        f" AND (contains({text}, '+') OR contains({text}, '-') OR contains({text}, '.')))"
    )
    return f"CASE WHEN {cheap} THEN regexp_matches({text}, {_PERSONAL_SQL}) END"


def _with_suspects(context: AuditContext, columns: list[Column]) -> list[Column]:
    found = []
    for start in range(0, len(columns), _COLUMNS_PER_QUERY):
        group = columns[start : start + _COLUMNS_PER_QUERY]
        counts = count_rows(context, map(suspect_sql, group))
        found += [column for column in group if counts[suspect_sql(column)]]
    return found


def _confirm_sql(suspects: str) -> str:
    """A query for the suspects that are personal.

    One in ten long ids passes a card's checksum, so bare ones count only if most in the column do.
    """

    def valid(pattern: str, checksum: str) -> str:
        return f"list_filter(regexp_extract_all(rest, {sql_value(pattern)}), lambda m: {checksum})"

    def mostly_valid(kind: str, pattern: str) -> str:
        shaped = f"regexp_matches(rest, {sql_value(pattern)})"
        return f"count_if(len({kind}) > 0) OVER named > 0.7 * count_if({shaped}) OVER named"

    return f"""
        SELECT {PART}, {ROW}, name, text, CASE
            WHEN regexp_matches(text, {sql_value(EMAIL)}) THEN 'email'
            WHEN len(ibans) > 0 AND (contains(ibans[1], ' ') OR {mostly_valid("ibans", IBAN)}) THEN 'IBAN'
            WHEN len(cards) > 0 AND {mostly_valid("cards", CARD)} THEN 'card number'
            WHEN regexp_matches(text, {sql_value(PHONE)}) THEN 'phone number' END AS kind
        FROM (SELECT *, {valid(CARD, _LUHN)} AS cards, {valid(IBAN, _MOD_97)} AS ibans
              FROM (SELECT *, regexp_replace(text, {sql_value(_HARMLESS)}, '_', 'g') AS rest FROM ({suspects})))
        WINDOW named AS (PARTITION BY name) QUALIFY kind IS NOT NULL"""


def _shown_name_sql(context: AuditContext) -> str:
    """An undeclared column's name, masked where it may be a value."""
    contract = context.contract
    if contract.samples and not any(column.classified for column in contract.columns):
        return "name"
    files = context.manifest.files
    shown = {name for file in files for name in shown_names(contract, file.extra, file.absent, file.rows)}
    listed = ", ".join(map(sql_value, sorted({MASK, *shown})))
    return f"CASE WHEN name IN ({listed}) THEN name ELSE {sql_value(MASK)} END AS name"
