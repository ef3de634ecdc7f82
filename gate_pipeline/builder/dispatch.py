"""Choose how a landing is built: here or on Spark, whole or split."""

from gate_pipeline.builder.generation import build
from gate_pipeline.builder.on_spark import build_on_executors
from gate_pipeline.builder.split import divide
from gate_pipeline.contract.model import Contract
from gate_pipeline.contract.partitions import span_of
from gate_pipeline.files import durable
from gate_pipeline.files.listing import files_below
from gate_pipeline.files.locations import Location, relative
from gate_pipeline.files.s3.objects import S3Path
from gate_pipeline.records.manifest import Manifest
from gate_pipeline.sources.delivery import Delivery


def build_partition(contract: Contract, delivery: Delivery, partition: str, folder: Location, split: bool) -> Manifest:
    """Build one partition from a landing. If that was split, only the partition's own rows are its."""
    span = span_of(contract, partition)
    if contract.engine == "spark" and not split:
        return build_on_executors(contract, delivery, span, folder)
    if isinstance(folder, S3Path):
        with durable.scratch(folder) as spare:
            manifest = build_partition(contract, delivery, partition, spare, split)
            for file in files_below(spare):
                durable.upload(file, folder / relative(file, spare))
        return manifest
    if not split:
        return build(contract, delivery, span, folder)
    assert span
    return divide(contract, delivery, [span], lambda _: folder, always=True).manifests[partition]
