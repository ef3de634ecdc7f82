"""A job that carries one region's day from its files to every model and report."""

import dagster as dg

from shop.project import gate

daily = dg.define_asset_job("daily", gate.selection("orders").downstream())
