name: revenue
description: Net revenue by day and region, from the dbt model of the same name.
owner: {team: finance}
schema:
  - {name: day, type: date, required: true}
  - {name: region, type: string, required: true}
  - {name: total, type: "decimal(14,2)", required: true, minimum: 0}
