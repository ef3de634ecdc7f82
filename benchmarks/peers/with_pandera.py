"""pandera on Polars. The frame is collected first, since on a lazy one it checks only the schema."""

import sys
from decimal import Decimal

import pandera.polars as pandera
import polars as pl
from agreed import ENUMS, MAX_AMOUNT, MIN_AMOUNT, OPTIONAL, PATTERNS, polars_types, print_counts, scan_polars

checks = {
    "amount": [pandera.Check.in_range(Decimal(MIN_AMOUNT), Decimal(MAX_AMOUNT))],
    **{name: [pandera.Check.str_matches(pattern)] for name, pattern in PATTERNS.items()},
    **{name: [pandera.Check.isin(values)] for name, values in ENUMS.items()},
}
across = {
    "settled": pl.col("settled_at").is_not_null() | pl.col("status").ne("settled"),
    "in_order": (pl.col("created_at") <= pl.col("settled_at")).fill_null(True),
    "not_empty": pl.len() > 0,
}
schema = pandera.DataFrameSchema(
    {
        name: pandera.Column(kind, checks.get(name), nullable=name in OPTIONAL, unique=name == "payment_id")
        for name, kind in polars_types().items()
    },
    checks=[
        pandera.Check(lambda data, rule=rule: data.lazyframe.select(rule), name=name) for name, rule in across.items()
    ],
)
try:
    schema.validate(scan_polars(sys.argv[1]).collect(), lazy=True)
    print_counts([])
except pandera.errors.SchemaErrors as error:
    print_counts(error.failure_cases.group_by("column", "check").len()["len"])
