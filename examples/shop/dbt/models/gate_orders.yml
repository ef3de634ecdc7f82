version: 2
sources:
  - name: gate
    database: '{{ var("gate_database", "gate") }}'
    schema: '{{ var("gate_schema", "serving") }}'
    tables:
      - name: orders
        description: Sales and refunds, as each region's shop sends them.
        config:
          meta:
            owner: shop
            dagster:
              asset_key: [lake, orders]
        columns:
          - name: order_id
            data_type: VARCHAR
          - name: ordered_on
            data_type: DATE
          - name: amount
            data_type: DECIMAL(12,2)
            description: A refund is negative.
          - name: region
            data_type: VARCHAR
          - name: partition_key
            data_type: VARCHAR
