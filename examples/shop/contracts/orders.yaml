name: orders
description: Sales and refunds, as each region's shop sends them.
owner: {team: shop}
dagster: {key_prefix: [lake]}
source: {path: "../data/incoming/{region}/{partition}/*.csv"}
partition: {grain: daily, start: 2026-10-01, by: {region: [eu, us]}}
schema:
  - {name: order_id, type: string, required: true, unique: true}
  - {name: ordered_on, type: date, required: true}
  - {name: amount, type: "decimal(12,2)", required: true, description: A refund is negative.}
