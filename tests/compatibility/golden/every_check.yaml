# A rule of every kind of check. Its fingerprints are pinned in stored.txt, so it is never edited.
name: orders
owner: {team: shop}
source: {path: "in/{partition}/*.csv", null_values: [NA]}
partition: {grain: daily, start: 2024-03-01, column: day, late_days: 2}
freshness: {sla_hours: 24, measured_by: day}
volume: {min_rows: 2, max_rows: 9, max_deviation: 30%}
privacy: {except: [note]}
audiences: {analysts: {columns: [id, total], masks: {id: redact}, rows: total > 0}}
schema:
  - {name: id, type: string, required: true, unique: true, pattern: "[A-Z]-\\d+"}
  - {name: day, type: date}
  - {name: total, type: "decimal(12,2)", minimum: 0, maximum: 99.5, tolerance: 1%}
  - {name: customer, type: string, references: customers.id}
  - {name: note, type: string, max_length: 9, severity: quarantine}
  - {name: tags, type: list, items: {type: string, enum: [a, b]}}
rules:
  - {id: positive, assert: total > 0, where: note IS NULL, severity: waivable}
  - {id: pair, unique: [customer, day], scope: partition}
  - {id: known, references: {columns: [customer], dataset: customers, to: [id], except: [guest]}}
  - {id: mean, metric: SELECT avg(total) FROM batch, minimum: 1, maximum: SELECT 50}
  - {id: refunds, violations: SELECT id FROM batch WHERE total < 0}
  - {id: mix, distribution: {column: customer, max_shift: 20%}}
  - {id: agreed, reconcile: {query: SELECT sum(total) FROM orders}}
  - {id: promise, prose: Totals include tax.}
  - {id: foreign, unsupported: a macro of another tool}
