load_from:
  - python_module: gate_pipeline.definitions
