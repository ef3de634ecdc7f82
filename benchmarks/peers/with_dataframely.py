"""dataframely, lazily: only the failing rows are collected."""

import sys
from decimal import Decimal

import dataframely as dy
import polars as pl
from agreed import ENUMS, MAX_AMOUNT, MIN_AMOUNT, PATTERNS, print_counts, scan_polars


def listed(name: str) -> dy.String:
    return dy.String(check=lambda value: value.is_in(ENUMS[name]))


class Payment(dy.Schema):
    payment_id = dy.String(regex=PATTERNS["payment_id"], primary_key=True)
    order_id = dy.Int64()
    customer_id = dy.String(regex=PATTERNS["customer_id"])
    amount = dy.Decimal(12, 2, min=Decimal(MIN_AMOUNT), max=Decimal(MAX_AMOUNT))
    currency = listed("currency")
    status = listed("status")
    country = listed("country")
    created_at = dy.Datetime(time_zone="UTC")
    settled_at = dy.Datetime(nullable=True, time_zone="UTC")
    note = dy.String(nullable=True)

    @dy.rule()
    def settled(cls) -> pl.Expr:
        return pl.col("settled_at").is_not_null() | pl.col("status").ne("settled")

    @dy.rule()
    def in_order(cls) -> pl.Expr:
        return pl.col("created_at") <= pl.col("settled_at")


rows = scan_polars(sys.argv[1])
print_counts([*Payment.filter(rows)[1].counts().values(), rows.head(1).collect().is_empty()])
