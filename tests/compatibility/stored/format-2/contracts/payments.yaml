name: payments
owner: {team: payments-eng}
source: {path: "../incoming/payments/{partition}/*"}
partition: {grain: daily, start: 2024-03-01, column: day}
retention: {superseded_days: 5, quarantine_days: 5}
audiences: {analysts: {columns: [id, amount], masks: {id: hash}}}
max_quarantined: 50%
schema:
  - {name: id, type: string, required: true, unique: true}
  - {name: day, type: date, required: true}
  - {name: amount, type: "decimal(12,2)", minimum: 1, maximum: 100, severity: {minimum: waivable}}
  - {name: note, type: string, max_length: 3, severity: quarantine}
