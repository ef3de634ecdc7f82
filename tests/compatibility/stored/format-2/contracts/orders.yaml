name: orders
owner: {team: shop}
source: {path: "${DROP}/{shop}/{partition}/*"}
partition: {grain: daily, start: 2024-03-01, by: {shop: [hp, web]}, owed_from: {web: 2024-03-02}}
schema:
  - {name: id, type: string, required: true}
