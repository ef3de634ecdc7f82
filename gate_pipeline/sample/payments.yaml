name: payments
version: 1
description: One row per card payment.
owner: {team: payments-eng, oncall: "#payments-data"}
consumers: [{name: revenue-dashboard, team: finance-analytics}]

source:
  path: ../data/incoming/payments/{partition}/*.csv
  control: ../data/incoming/payments/{partition}/control.json
partition: {grain: daily, start: 2026-10-01, end: 2026-10-08, column: created_at}
schedule: "0 6 * * *"

schema:
  - {name: payment_id, type: string, required: true, unique: true, pattern: 'P\d{12}'}
  - {name: customer_id, type: string, required: true, references: customers.customer_id}
  - name: amount
    type: decimal(12,2)
    required: true
    minimum: 0.01
  - {name: status, type: string, required: true, enum: [pending, settled, refunded]}
  - {name: country, type: string, enum: [US, GB, NO], severity: {enum: waivable}}
  - {name: created_at, type: timestamp, required: true}
  - {name: settled_at, type: timestamp}
  - {name: note, type: string, max_length: 60, severity: quarantine}

freshness: {sla_hours: 3, measured_by: max(created_at), available_by: "09:00"}

rules:
  - id: settled_in_order
    assert: settled_at >= created_at
    where: status = 'settled'
  - id: total_matches_control
    metric: SELECT coalesce(sum(amount), 0) FROM landed
    equals: SELECT total_amount FROM control
