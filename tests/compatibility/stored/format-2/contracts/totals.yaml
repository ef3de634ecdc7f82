name: totals
owner: {team: finance}
source: {sql: "SELECT max(amount) AS largest FROM payments"}
schema:
  - {name: largest, type: "decimal(12,2)", required: true}
