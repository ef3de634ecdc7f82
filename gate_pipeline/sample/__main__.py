from pathlib import Path

from gate_pipeline.sample import write_sample

write_sample(Path.cwd())
