shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: warehouse.duckdb
      plugins:
        - module: gate_pipeline.dbt_plugin
          config: {store: ../data/store}
