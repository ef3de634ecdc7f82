"""A random project: what its contracts say, and the rows and files that it is sent."""

import io
import json
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

ORDERS, LINES, SUMMARY, GROUP = "orders", "lines", "summary", "shop"
DAYS = ("2024-03-01", "2024-03-02", "2024-03-03")
PARTITIONS = {
    "none": (None, [None]),
    "daily": ({"grain": "daily", "start": DAYS[0], "end": DAYS[-1]}, DAYS),
    "region": ({"by": {"region": ["eu", "us"]}}, ["eu", "us"]),
    "both": (
        {"grain": "daily", "start": DAYS[0], "end": DAYS[0], "by": {"region": ["eu", "us"]}},
        [f"{DAYS[0]}|eu", f"{DAYS[0]}|us"],
    ),
}
DELIVERIES = ("d1", "d2", "d3", "d4")
#: The least amount that the derived dataset and a filtered audience take.
LARGE = 20


class Row(NamedTuple):
    id: str
    #: Classified. It is the key of a change feed, and what is erased by.
    who: str
    day: str
    amount: int
    status: str
    #: No two rows have the same, unless they are meant to conflict.
    seq: int
    note: str


@dataclass(frozen=True)
class Terms:
    """What can be edited in a contract."""

    #: Every edit raises it.
    version: int = 1
    limit: int = 50
    takes_odd: bool = False
    has_note: bool = False
    decimal: bool = False
    #: "all" or "large" for the rows that the audience gets.
    audience: str | None = None
    #: Each as its kind, and whether it gets the audience's rows.
    targets: tuple = ()

    @property
    def shape(self):
        """What a generation depends on."""
        return (self.takes_odd, self.has_note, self.decimal, self.audience)

    @property
    def statuses(self):
        return ["new", "gone", "odd"] if self.takes_odd else ["new", "gone"]


@dataclass(frozen=True)
class Plan:
    """What stays the same in a project."""

    mode: str
    partitioning: str
    grouped: bool
    derived: bool
    unique: bool
    holds: bool
    min_rows: int
    expires: bool
    from_source: bool
    format: str

    @classmethod
    def draw(cls, chance):
        mode = chance.choice(["replace", "replace", "append", "merge"])
        partitionings = {"replace": list(PARTITIONS), "append": ["none", "daily"], "merge": ["none"]}
        return cls(
            mode=mode,
            partitioning=chance.choice(partitionings[mode]),
            grouped=mode == "replace" and chance.random() < 0.3,
            derived=chance.random() < 0.2,
            unique=chance.random() < 0.5,
            holds=mode == "merge" and chance.random() < 0.6,
            min_rows=chance.choice([0, 1]),
            expires=chance.random() < 0.4,
            from_source=chance.random() < 0.5,
            format=chance.choice(["csv", "csv", "jsonl", "parquet"]),
        )

    @property
    def members(self):
        return (ORDERS, LINES) if self.grouped else (ORDERS,)

    @property
    def by_delivery(self):
        return self.mode != "replace"

    @property
    def units(self):
        """The partitions, or the deliveries' names, in the order in which the gate runs them."""
        if self.by_delivery:
            return [f"{name}.{self.format}" for name in DELIVERIES]
        return list(PARTITIONS[self.partitioning][1])

    def source_path(self, dataset, unit):
        if self.by_delivery:
            return f"incoming/{dataset}/{unit}"
        return "/".join(["incoming", dataset, *(unit.split("|") if unit else []), f"rows.{self.format}"])

    def naming(self, unit):
        """The argument by which a command is told the unit."""
        return {"delivery": unit} if self.by_delivery else {"partition": unit}


def target_table(schema, dataset, for_audience):
    return f"{schema}.{dataset}{'_masked' if for_audience else ''}"


def contract(plan, dataset, terms, schema):
    """The contract as text. JSON is YAML."""
    columns = [
        {"name": "id", "type": "string", "required": True},
        {"name": "who", "type": "string", "required": True, "classification": "personal"},
        {"name": "day", "type": "date"},
        {"name": "amount", "type": "decimal(10,2)" if terms.decimal else "integer", "minimum": 0}
        | {"maximum": terms.limit, "severity": {"maximum": "waivable"}},
        {"name": "status", "type": "string", "enum": terms.statuses, "severity": {"enum": "quarantine"}},
        {"name": "seq", "type": "integer"},
        *([{"name": "note", "type": "string"}] if terms.has_note else []),
    ]
    if dataset == LINES:
        columns[0]["references"] = f"{ORDERS}.id"
    elif plan.unique:
        columns[0]["unique"] = True
    keys = _common_keys(dataset, columns, plan.min_rows) | {"version": str(terms.version), "delivery": _delivery(plan)}
    keys |= {"extra_columns": "ignore", "max_quarantined": "100%"}
    if partition := PARTITIONS[plan.partitioning][0]:
        keys["partition"] = partition | ({"column": "day"} if plan.by_delivery else {})
    if plan.from_source:
        folders = {"daily": "{partition}/", "region": "{region}/", "both": "{partition}/{region}/"}
        keys["source"] = {
            "path": f"../incoming/{dataset}/{'' if plan.by_delivery else folders.get(plan.partitioning, '')}*"
        }
    if plan.grouped:
        keys["release_group"] = GROUP
    if plan.expires:
        keys["retention"] = {"quarantine_days": 2, "superseded_days": 2}
    if terms.audience:
        rows = {"rows": f"amount >= {LARGE}"} if terms.audience == "large" else {}
        keys["audiences"] = {"analysts": {"columns": ["id", "who", "amount"], "masks": {"who": "hash"}, **rows}}
    if terms.targets:
        keys["serve_to"] = [_target(schema, dataset, *each) for each in terms.targets]
    return json.dumps(keys)


def derived_contract():
    columns = [
        {"name": "id", "type": "string"},
        {"name": "person", "type": "string"},
        {"name": "seq", "type": "integer"},
    ]
    source = {"sql": f"SELECT id, who AS person, seq FROM {ORDERS} WHERE amount >= {LARGE}"}
    return json.dumps(_common_keys(SUMMARY, columns, 0) | {"source": source})


def _common_keys(dataset, columns, min_rows):
    volume = {"min_rows": min_rows, "max_shrink": "100%"}
    return {"name": dataset, "owner": {"team": "shop"}, "schema": columns, "volume": volume}


def _delivery(plan):
    if plan.mode != "merge":
        return {"mode": plan.mode}
    feed = {"key": ["who"], "sequence": "seq", "delete_when": "status = 'gone'"}
    return {"mode": "merge", "on_refusal": "hold" if plan.holds else "skip", **feed}


def _target(schema, dataset, kind, for_audience):
    entry = {"connection": "bi"} if kind == "postgres" else {"catalog": "lake"}
    entry["table"] = target_table(schema, dataset, for_audience)
    return entry | ({"audience": "analysts"} if for_audience else {})


def file_of(rows, format):
    records = [row._asdict() for row in rows]
    if format == "csv":
        return "".join(",".join(map(str, row)) + "\n" for row in (Row._fields, *rows))
    if format == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in records)
    table = pa.Table.from_pylist(records)
    table = table.set_column(2, "day", table["day"].cast(pa.date32()))
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()
