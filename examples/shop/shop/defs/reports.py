"""Ordinary assets. They take served rows as inputs, and the project's IO manager stores what they return."""

import dagster as dg
import polars as pl

from shop.project import gate, on_release


@dg.asset(
    ins={"orders": dg.AssetIn(["lake", "orders"])},
    partitions_def=gate.partitions_def("orders"),
    automation_condition=dg.AutomationCondition.eager(),
)
def largest_order(orders: pl.DataFrame) -> list:
    return orders.top_k(1, by="amount").select("order_id", "amount").to_dicts()


@dg.asset(automation_condition=on_release)
def best_day(revenue: pl.DataFrame) -> list:
    return revenue.top_k(1, by="total").to_dicts()
