from gate_pipeline.cli import main

main()
