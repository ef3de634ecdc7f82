version: 2
sources:
  - name: gate
    database: '{{ var("gate_database", "gate") }}'
    schema: '{{ var("gate_schema", "serving") }}'
    tables:
      - name: revenue
        description: Net revenue by day and region, from the dbt model of the same name.
        config:
          meta:
            owner: finance
            dagster:
              asset_key: [revenue]
        columns:
          - name: day
            data_type: DATE
          - name: region
            data_type: VARCHAR
          - name: total
            data_type: DECIMAL(14,2)
